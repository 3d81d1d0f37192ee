//! The command line. Only this module decides how the process ends.

mod foreign;
mod manual;
mod secrets;

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use self::foreign::Translation;
use crate::config::{Config, DaemonFlags, Flags, GlobalFlags, NanoFlags, PoolCommand, PoolFlags};
use crate::daemon::{self, Role, panics};
use crate::device::memory;
use crate::failure::Failure;
use crate::input::seconds;
use crate::monitor::log::{self, Log, LogSettings};
use crate::tools::{Context, Tool};

const FIRST_STEPS: &str = "\
To see it work, with no pool or wallet:
  hashloom demo
To mine:
  hashloom -a sha256d -o stratum+tcp://pool.example:3333 -u wallet.rig1
The usual flags of ccminer, T-Rex, lolMiner, Rigel and SRBMiner work too. -i is ignored.";

#[derive(Parser)]
#[command(version = env!("HASHLOOM_VERSION"), about, after_help = FIRST_STEPS)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten, next_help_heading = "Options for mining, with or without `run`")]
    run: RunArgs,
    #[command(flatten)]
    global: GlobalFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Mine on a pool or a node (the default)
    Run(RunArgs),
    /// Mine on the built-in pool over loopback, then exit
    Demo {
        /// Exit after this many accepted shares
        #[arg(long, value_name = "N", default_value = "20", value_parser = parse_shares)]
        shares: NonZeroU64,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// Serve a node's work to miners over Stratum, or random jobs without a node
    Pool(PoolCommand),
    /// Serve proofs of work to Nano and Banano nodes and wallets
    #[command(version = env!("HASHLOOM_VERSION"), display_name = "hashloom")]
    Nano {
        #[command(flatten)]
        nano: NanoFlags,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    #[command(flatten)]
    Tool(Tool),
    /// Validate the config file and flags, and print the settings in force with secrets hidden
    Check(RunArgs),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
}

#[derive(Default, PartialEq, clap::Args)]
struct RunArgs {
    #[command(flatten)]
    pools: PoolFlags,
    #[command(flatten)]
    daemon: DaemonFlags,
    /// Exit after this many accepted shares
    #[arg(long, value_name = "N", value_parser = parse_shares)]
    shares_limit: Option<NonZeroU64>,
    /// Exit after this many seconds
    #[arg(long, value_name = "S", value_parser = seconds(0.0..=f64::MAX))]
    time_limit: Option<Duration>,
}

fn parse_shares(text: &str) -> Result<NonZeroU64, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number above zero")
}

pub(crate) fn main() -> ExitCode {
    parse_and_execute().unwrap_or_else(|failure| match failure {
        failure if failure.is_broken_pipe() => ExitCode::SUCCESS,
        failure => {
            let _ = writeln!(io::stderr(), "error: {}", hide(failure.to_string()));
            failure.exit_code()
        }
    })
}

fn parse_and_execute() -> Result<ExitCode, Failure> {
    let translation = foreign::translate(std::env::args_os(), CommandLine::command());
    let Translation { words, notes, .. } = translation.map_err(Failure::Usage)?;
    match CommandLine::try_parse_from(words) {
        Ok(line) => execute(line, &notes),
        Err(error) if !error.use_stderr() || hide(error.to_string()) == error.to_string() => {
            error.exit()
        }
        Err(error) => {
            let _ = write!(io::stderr(), "{}", hide(error.to_string()));
            Ok(Failure::usage(error).exit_code())
        }
    }
}

/// `text` without the secrets that the command line holds.
fn hide(text: String) -> String {
    secrets::in_arguments(std::env::args_os()).hide(&text)
}

/// `notes` are those on other miners' flags.
fn execute(line: CommandLine, notes: &[String]) -> Result<ExitCode, Failure> {
    let command = match line.command {
        None if std::env::args_os().len() == 1 => {
            return print(CommandLine::command().render_help().to_string());
        }
        None => Command::Run(line.run),
        Some(command) if line.run == RunArgs::default() => command,
        Some(_) => {
            let problem = "only -c, -a, -d, -t and --log-* may come before the command's name";
            return Err(Failure::Usage(problem.into()));
        }
    };
    let flags = Flags { global: line.global, ..Flags::default() };
    match command {
        Command::Run(RunArgs { pools, daemon, shares_limit, time_limit }) => {
            let role = Role::Mine { shares_limit, time_limit };
            run_daemon(role, Flags { pools: Some(pools), daemon, ..flags }, notes)
        }
        Command::Demo { shares, daemon } => {
            run_daemon(Role::Demo { shares }, Flags { daemon, ..flags }, notes)
        }
        Command::Nano { nano, daemon } => {
            let asked = flags.global.algorithm.as_deref();
            if asked.is_some_and(|name| !name.trim().eq_ignore_ascii_case("nano")) {
                return Err(Failure::Usage("-a: the Nano server has only one algorithm".into()));
            }
            let global = nano.with_devices(flags.global).map_err(Failure::Usage)?;
            run_daemon(Role::Nano, Flags { global, nano, daemon, ..Flags::default() }, notes)
        }
        Command::Pool(arguments) => {
            memory::keep_small();
            let flags = arguments.into_flags(flags.global);
            let config = Config::load(&flags).map_err(Failure::Usage)?;
            with_log(&config.log.clone(), |log| {
                log_notes(notes, &config);
                daemon::pool::run(config, &flags, log)
            })
        }
        Command::Tool(tool) => {
            let config = Config::load(&flags).map_err(Failure::Usage)?;
            log::start_unbuffered(&config.log);
            log_notes(notes, &config);
            let context = Context {
                catalog: config.catalog,
                algorithm: config.algorithm_is_chosen.then_some(config.algorithm),
                algorithm_from_flag: flags.global.algorithm.is_some(),
                devices: config.devices,
                if_stopped: Default::default(),
            };
            ending_at_panics(|| tool.run(context))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Check(RunArgs { pools, daemon, .. }) => {
            let config =
                Config::load(&Flags { pools: Some(pools), daemon, is_check: true, ..flags });
            let config = config.map_err(Failure::Usage)?;
            config.api_token().map_err(Failure::Usage)?;
            log::start_unbuffered(&config.log);
            log_notes(notes, &config);
            print(config.shown)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "hashloom", &mut script);
            print(script)
        }
        Command::Man => print(manual::render(CommandLine::command()).map_err(Failure::Output)?),
    }
}

fn print(result: impl AsRef<[u8]>) -> Result<ExitCode, Failure> {
    let mut out = io::stdout().lock();
    out.write_all(result.as_ref()).and_then(|()| out.flush()).map_err(Failure::Output)?;
    Ok(ExitCode::SUCCESS)
}

fn log_notes(notes: &[String], config: &Config) {
    notes.iter().for_each(|note| tracing::info!("{note}"));
    config.doubts().for_each(|doubt| tracing::warn!("{doubt}"));
}

fn run_daemon(role: Role, flags: Flags, notes: &[String]) -> Result<ExitCode, Failure> {
    memory::keep_small();
    let config = role.load(&flags)?;
    let mut last_status = None;
    let code = with_log(&config.log.clone(), |log| {
        flags.nano.log_ignored();
        log_notes(notes, &config);
        daemon::run(role, config, flags, log).map(|status| last_status = status)
    })?;
    match (role, last_status) {
        (Role::Demo { .. }, Some(status)) => print(status.result()).map(|_| code),
        _ => Ok(code),
    }
}

/// Runs a long command. Its failure goes through the log, since standard error may be stuck.
fn with_log(
    settings: &LogSettings,
    command: impl FnOnce(&Log) -> Result<(), Failure>,
) -> Result<ExitCode, Failure> {
    let log = Log::start(settings);
    let report = |failure: &Failure| tracing::error!("{}", hide(failure.to_string()));
    let outcome = ending_at_panics(|| command(&log)).inspect_err(report);
    let finished = log.finish().map_err(Failure::Unmet).inspect_err(report);
    Ok(outcome.and(finished).map_or_else(|failure| failure.exit_code(), |()| ExitCode::SUCCESS))
}

fn ending_at_panics(command: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    panics::watch();
    let outcome = catch_unwind(AssertUnwindSafe(command));
    panics::check().and(outcome.unwrap_or_else(|_| Err(panics::failure())))
}

#[test]
fn the_flags_of_all_commands_fit_together() {
    CommandLine::command().debug_assert();
}
