//! What the manual of a release shows, which every later one has to keep: names, formats and exit
//! statuses, but not the wording of messages.
#![cfg(unix)]

use serde_json::Value;

use crate::service::Daemon;
use crate::support::{Folder, Process, eventually, hashloom};

/// Whether `line` is `pattern`, in which `…` stands for any text.
fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == line };
    let Some(line) = line.strip_prefix(start) else { return false };
    (0..=line.len()).filter_map(|skipped| line.get(skipped..)).any(|end| matches(rest, end))
}

/// The rest of each line of `text` that begins with `mark`.
fn marked<'a>(text: &'a str, mark: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(mark)).map(str::trim_start).collect()
}

fn names(mark: &str) -> Vec<&'static str> {
    let names = marked(include_str!("names.txt"), mark);
    assert!(!names.is_empty(), "{mark}");
    names
}

#[test]
fn commands_print_the_same_results() {
    for case in include_str!("commands.txt").split("\n\n").skip(1) {
        let folder = Folder::new();
        folder.write("rig.toml", marked(case, "<").join("\n") + "\n");
        let arguments: Vec<&str> = marked(case, "$")[0].split(' ').collect();
        let mut process = Process::spawn(hashloom(&arguments).current_dir(folder.path("")));
        let status = process.wait().code().unwrap();
        let output = if status == 0 { process.stdout() } else { process.stderr() };
        assert_eq!(status.to_string(), marked(case, "=")[0], "{case}\n{output}");
        let mut lines = output.lines();
        for pattern in marked(case, ">") {
            assert!(lines.any(|line| matches(pattern, line)), "no {pattern}\nin {output}");
        }
    }
}

#[test]
fn every_command_keeps_its_flags() {
    for line in names("flags") {
        let (command, flags) = line.split_once(' ').unwrap();
        let help = hashloom(&[command, "--help"]).output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        let words: Vec<&str> = help.split([' ', ',', '\n']).collect();
        flags.split(' ').for_each(|flag| assert!(words.contains(&flag), "{command} {flag}"));
    }
}

fn missing_field(source: &str, json: &Value) -> Option<&'static str> {
    names(&format!("field {source}")).into_iter().find(|field| {
        let (path, kind) = field.split_once(' ').unwrap();
        !matches!(
            (json.pointer(path), kind),
            (Some(_), "any")
                | (Some(Value::Bool(_)), "boolean")
                | (Some(Value::Number(_)), "number")
                | (Some(Value::String(_)), "string")
        )
    })
}

#[test]
fn the_api_and_the_metrics_keep_their_names() {
    for arguments in [["demo", "--shares", "1000000"], ["nano", "--listen", "127.0.0.1:0"]] {
        let (daemon, role) = (Daemon::start(&arguments), arguments[0]);
        // Some fields are null until there has been a share, a job switch or a sample.
        eventually("every field", || {
            missing_field(role, &daemon.status())
                .inspect(|field| eprintln!("{field}"))
                .xor(Some(""))
        });
        let metrics = daemon.get("/metrics").1;
        for series in names(&format!("series {role}")) {
            assert!(metrics.lines().any(|line| matches(&format!("{series} …"), line)), "{series}");
        }
    }
}

#[test]
fn bench_keeps_its_fields() {
    let arguments = ["bench", "-d", "cpu", "-t", "1", "-a", "nano", "--seconds", "0.01", "--json"];
    let line = hashloom(&arguments).output().unwrap().stdout;
    assert_eq!(missing_field("bench", &serde_json::from_slice(&line).unwrap()), None);
}

#[test]
fn the_library_keeps_its_signatures() -> Result<(), hashloom::Error> {
    use hashloom::{Algorithm, Devices, Error, Hit, Search, digest};

    fn shareable<T: Send + Sync + 'static>(value: T) -> T {
        value
    }

    let mut devices: Devices = shareable(Devices::open("cpu")?);
    let digests: Vec<Vec<u8>> = devices.hash_batch("sha256", &["abc"])?;
    assert_eq!(digests, [digest("sha256", b"abc")?]);

    let own = Algorithm::from_toml("chain = 'sha256+sha256'")?;
    for algorithm in shareable([Algorithm::named("sha256d")?, own.clone()]) {
        let search: Search = Search::new(&algorithm, &[0; 80], &"f".repeat(64))?.start(7).count(2);
        let hits: Vec<Hit> = devices.search_all(&shareable(search.clone()))?;
        assert_eq!(devices.search(&search)?, Some(hits[0].clone()));
        let Hit { nonce, header, digest: whole, .. } = &hits[1];
        assert_eq!((*nonce, whole), (8u64, &digest("sha256+sha256", header)?));
    }

    let error: Box<dyn std::error::Error> = shareable(digest("md5", b"").unwrap_err()).into();
    assert!(matches!(error.downcast_ref(), Some(Error::Input(text)) if text.contains("md5")));
    assert!(matches!(Devices::open("cuda:99"), Err(Error::Input(_))));
    assert_eq!(Error::Device("lost".into()).to_string(), "lost");
    Ok(())
}
