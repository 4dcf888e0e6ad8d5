//! txpoold: an Ethereum transaction pool as a JSON-RPC service.

mod banner;
mod config_file;
mod datadir;
mod error;
mod open;
mod serve;
mod settings;
mod telemetry;
mod values;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Error;
use crate::settings::Settings;

/// An Ethereum transaction pool as a JSON-RPC service. With no command, it serves.
///
/// Each flag is also a key of the --config file and a TXPOOLD_* variable. A flag outranks its
/// variable, and a variable the file.
#[derive(Parser)]
#[command(
    name = "txpoold",
    version,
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
    /// Print the effective settings as TOML
    Config(Box<Settings>),
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        error.exit_code()
    })
}

fn run() -> Result<ExitCode, Error> {
    let (cli, matches) = config_file::parse_command_line()?;
    match cli.command {
        None => {
            let runtime = tokio::runtime::Runtime::new().map_err(Error::Runtime)?;
            let served = runtime.block_on(serve::serve(cli.settings));
            // What is still running, such as a long `eth_call`, has nobody left to answer.
            runtime.shutdown_background();
            served?;
        }
        Some(Command::Config(settings)) => {
            settings.check()?;
            let text = config_file::effective(&matches);
            std::io::stdout().write_all(text.as_bytes()).map_err(Error::Output)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
