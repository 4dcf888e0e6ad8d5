//! txpoold: an Ethereum transaction pool as a JSON-RPC service.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod banner;
mod client;
mod config_file;
mod datadir;
mod error;
mod keys;
mod miner;
mod open;
mod reload;
mod serve;
mod settings;
mod signals;
mod start;
mod telemetry;
mod toml_file;
mod values;
mod webhook;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, Parser, Subcommand};

use crate::error::Error;
use crate::settings::Settings;

/// What `--version` prints after the name.
const VERSION: &str = if cfg!(feature = "cluster") {
    concat!(env!("CARGO_PKG_VERSION"), " (features: cluster)")
} else {
    concat!(env!("CARGO_PKG_VERSION"), " (features: none)")
};

/// An Ethereum transaction pool as a JSON-RPC service. With no command, it serves.
///
/// Each flag is also a key of the --config file and a TXPOOLD_* variable. A flag outranks its
/// variable, and a variable the file.
#[derive(Parser)]
#[command(
    name = "txpoold",
    version = VERSION,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(client::Command),
    /// Manage the keys of --auth.keys
    #[command(subcommand)]
    Key(keys::Command),
    /// Print the effective settings as TOML
    Config(Box<Settings>),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::return_large_buffers();
    match run() {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}", error_line(&error));
            error.exit_code()
        }
    }
}

fn run() -> Result<ExitCode, Error> {
    let (cli, matches) = config_file::parse_command_line()?;
    let text = match cli.command {
        None => return Ok(run_service(cli.settings, matches)),
        Some(Command::Client(command)) => return block_on(command.run()),
        Some(Command::Key(command)) => command.run().into_bytes(),
        Some(Command::Config(settings)) => {
            settings.check()?;
            settings.auth.load(settings.server.is_private())?;
            config_file::effective(&matches).into_bytes()
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "txpoold", &mut script);
            script
        }
    };
    io::stdout().write_all(&text).map(|()| ExitCode::SUCCESS).map_err(Error::Output)
}

/// Unlike a client command, the service must exit even if nobody reads its standard error.
fn run_service(settings: Settings, matches: ArgMatches) -> ExitCode {
    let Err(error) = block_on(serve::serve(settings, matches)) else { return ExitCode::SUCCESS };
    telemetry::write_last_words(error_line(&error));
    error.exit_code()
}

fn error_line(error: &Error) -> String {
    format!("error: {}", client::printable(&error.to_string()))
}

/// A burst of calls would start up to tokio's 512, whose stacks alone take a gigabyte of address space.
const BLOCKING_THREADS: usize = 48;

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().max_blocking_threads(BLOCKING_THREADS);
    let runtime = builder.build().map_err(Error::Runtime)?;
    let outcome = runtime.block_on(work);
    // Do not wait for blocking work, such as a long `eth_call`: its caller is gone.
    runtime.shutdown_background();
    outcome
}
