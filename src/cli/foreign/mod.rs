//! Turns the flags of other miners, and of GenesisH0, into ours, before the line is parsed. No note
//! or error here repeats a value, which may be a secret.

mod convert;
mod table;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command};

use self::table::{Takes, Treatment};

/// The commands that stand for something that those miners do. So does a line without one.
const MINING_COMMANDS: [&str; 3] = ["run", "check", "demo"];

#[derive(Default)]
pub(super) struct Translation {
    /// The line in our words, with the program's name.
    pub words: Vec<OsString>,
    /// What the operator should know about flags that were taken.
    pub notes: Vec<String>,
    refusals: Vec<String>,
    /// lolMiner has a flag for each half of the API's address.
    api_host: Option<String>,
    api_port: Option<String>,
    /// SRBMiner's flags that leave a kind of device out, which wait for the whole line.
    wants_only_gpus: bool,
    needs_devices: Vec<String>,
}

/// The error has a line for each flag that cannot be taken, with what to use.
pub(super) fn translate(
    words: impl Iterator<Item = OsString>,
    mut program: Command,
) -> Result<Translation, String> {
    // This hands the global flags down to the commands.
    program.build();
    let (mut rest, mut command) = (VecDeque::from_iter(words), &program);
    let (mut line, mut foreign) = (Translation::default(), table::MINERS);
    line.words.extend(rest.pop_front());
    while let Some(word) = rest.pop_front() {
        let text = word.to_str().unwrap_or_default();
        let Some((flag, attached)) = split_flag(text) else {
            line.words.push(word.clone());
            match command.find_subcommand(text) {
                Some(named) if MINING_COMMANDS.contains(&named.get_name()) => command = named,
                Some(named) if named.get_name() == "genesis" => {
                    (command, foreign) = (named, table::GENESIS_H0);
                }
                Some(_) => break,
                None if text == "--" => break,
                None => {}
            }
            continue;
        };
        match (own_flag(command, flag), table::find(foreign, flag)) {
            (Some(own), _) => line.keep(own, &word, attached, &mut rest),
            (None, Some((takes, treatment))) => {
                let value = take_value(flag, takes, attached, &mut rest);
                line.treat(flag, treatment, value);
            }
            (None, None) => line.words.push(word),
        }
    }
    line.join_api_address();
    line.settle_devices();
    line.words.extend(rest);
    if line.refusals.is_empty() { Ok(line) } else { Err(line.refusals.join("\n       ")) }
}

/// `--name=value` or `-nvalue`, as the flag and its value.
fn split_flag(word: &str) -> Option<(&str, Option<&str>)> {
    if word.len() > 2 && word.starts_with("--") {
        return Some(word.split_once('=').map_or((word, None), |(flag, it)| (flag, Some(it))));
    }
    let is_short = word.strip_prefix('-')?.starts_with(|it: char| it.is_ascii_alphabetic());
    let (flag, value) = word.split_at_checked(2).filter(|_| is_short)?;
    Some((flag, (!value.is_empty()).then(|| value.strip_prefix('=').unwrap_or(value))))
}

fn own_flag<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|own| match flag.strip_prefix("--") {
        Some(long) => {
            own.get_all_aliases().into_iter().flatten().chain(own.get_long()).any(|it| it == long)
        }
        None => own.get_short() == flag.chars().nth(1),
    })
}

/// The flag's value, which is empty if it has none. `None` if it needs one.
fn take_value(
    flag: &str,
    takes: Takes,
    attached: Option<&str>,
    rest: &mut VecDeque<OsString>,
) -> Option<String> {
    match (takes, attached) {
        // As in `-qD`.
        (Takes::Nothing, Some(more_flags)) if !flag.starts_with("--") => {
            rest.push_front(format!("-{more_flags}").into());
            Some(String::new())
        }
        (_, Some(value)) => Some(value.into()),
        (Takes::Nothing, None) => Some(String::new()),
        (Takes::Value | Takes::OptionalValue, None) => {
            let next =
                rest.pop_front_if(|next| next.to_str().is_some_and(|it| split_flag(it).is_none()));
            let next = next.and_then(|next| next.into_string().ok());
            next.or((takes == Takes::OptionalValue).then(String::new))
        }
    }
}

/// Whether the value of `-c` is a ticker such as `RXD`, and no file.
fn is_coin(value: &str) -> bool {
    let is_ticker = !value.is_empty() && value.bytes().all(|letter| letter.is_ascii_uppercase());
    is_ticker && !Path::new(value).exists()
}

impl Translation {
    /// One of our own flags. Its value goes with it, so that none is taken for a flag.
    fn keep(
        &mut self,
        own: &Arg,
        word: &OsString,
        attached: Option<&str>,
        rest: &mut VecDeque<OsString>,
    ) {
        let needs_value = own.get_num_args().is_some_and(|count| count.min_values() > 0);
        let next = rest.pop_front_if(|_| needs_value && attached.is_none());
        let value = attached.or(next.as_ref().and_then(|next| next.to_str()));
        match (own.get_long(), value.map(str::to_ascii_lowercase).as_deref()) {
            // ccminer's way to say "for ever".
            (Some("retry-limit"), Some("-1")) => {}
            (Some("devices"), Some("all")) => self.words.push("--devices=gpu".into()),
            (Some("config"), _) if value.is_some_and(is_coin) => {
                let way_out = "-c: it names a config file here; for lolMiner's coin, use -a";
                self.refusals.push(way_out.into());
            }
            // GenesisH0's `-t`, since no machine has a thousand million threads.
            (Some("threads"), Some(digits)) if digits.len() == 10 => {
                self.refusals
                    .push("-t: it counts CPU threads here; for a time, type --time".into());
            }
            _ => self.words.extend([word.clone()].into_iter().chain(next)),
        }
    }

    fn treat(&mut self, flag: &str, treatment: Treatment, value: Option<String>) {
        match (treatment, value) {
            (Treatment::Refuse(way_out), _) => self.refusals.push(format!("{flag}: {way_out}")),
            (_, None) => self.refusals.push(format!("{flag}: it needs a value")),
            (Treatment::Rename(ours), Some(value)) => {
                self.words.push([ours, &value].concat().into())
            }
            (Treatment::Ignore(why), _) => self.notes.push(format!("{flag} is ignored: {why}")),
            (Treatment::Convert(convert), Some(value)) => match convert(&value) {
                Ok((words, note)) => {
                    self.words.extend(words.into_iter().map(OsString::from));
                    self.notes.extend(note.map(|note| format!("{flag}: {note}")));
                }
                Err(problem) => self.refusals.push(format!("{flag}: {problem}")),
            },
            (Treatment::ApiHost, host) => self.api_host = host,
            (Treatment::ApiPort, port) => self.api_port = port,
            (Treatment::ApiOn(usual), _) => {
                self.api_port = self.api_port.take().or(Some(usual.into()))
            }
            (Treatment::OnlyGpus, _) => self.wants_only_gpus = true,
            (Treatment::NeedsDevices, _) => self.needs_devices.push(flag.into()),
        }
    }

    fn settle_devices(&mut self) {
        let flags = self.words.iter().filter_map(|word| split_flag(word.to_str()?));
        if flags.map(|(flag, _)| flag).any(|flag| flag == "-d" || flag == "--devices") {
            return;
        }
        self.words.extend(self.wants_only_gpus.then(|| "--devices=gpu".into()));
        let way_out =
            |flag| format!("{flag}: give -d the cards to use; `hashloom devices` lists them");
        self.refusals.extend(self.needs_devices.iter().map(way_out));
    }

    /// Without a host it stays on loopback, where lolMiner would serve the whole network.
    fn join_api_address(&mut self) {
        let Some(port) = self.api_port.take() else { return };
        let address = match self.api_host.take().filter(|_| port != "0") {
            Some(host) if host.contains(':') => {
                format!("[{}]:{port}", host.trim_matches(['[', ']']))
            }
            Some(host) => format!("{host}:{port}"),
            None => port,
        };
        self.treat("--apiport", Treatment::Convert(convert::api), Some(address));
    }
}
