//! The commands that are clients of a running service.

mod input;
mod report;
mod rpc;
mod transfer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use alloy_primitives::{Address, TxHash};
use clap::{Args, Subcommand};
use jsonrpsee::rpc_params;
use serde_json::{Value, json};

pub(crate) use self::report::printable;
pub(crate) use self::rpc::ClientError;
use self::rpc::Endpoint;
use crate::error::Error;
use crate::settings::Settings;
use crate::values::{item, number};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the pool's size, head and upstreams; fails if the service is not ready
    Status(Client),
    /// Show where a transaction stands, or what became of it; fails if it is unknown
    Tx {
        #[arg(value_parser = item::<TxHash>)]
        hash: TxHash,
        #[command(flatten)]
        client: Client,
    },
    /// Show an account, and what keeps its transactions out of a block
    Account {
        #[arg(value_parser = item::<Address>)]
        address: Address,
        #[command(flatten)]
        client: Client,
    },
    /// Print each change of state as it happens
    Watch {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        client: Client,
    },
    /// Send raw transactions, and print their hashes; fails if any is refused
    Send {
        /// Transactions in hex [default: the lines of standard input]
        raw: Vec<String>,
        #[command(flatten)]
        client: Client,
    },
    /// Remove a transaction, or all of a sender's, through the admin port; fails if none is pooled
    Remove {
        #[arg(value_name = "HASH|ADDRESS", value_parser = target)]
        target: Target,
        /// The service's admin port on this machine, if --url does not name it
        #[arg(long = "admin.port", env = "TXPOOLD_ADMIN_PORT", value_name = "PORT", value_parser = number::<u16>)]
        admin_port: Option<u16>,
        #[command(flatten)]
        client: Client,
    },
    /// Write the pooled local transactions in hex, one a line
    Export {
        /// Where to write them [default: standard output]
        file: Option<PathBuf>,
        /// Read this data folder, on which no service may be running, unless --url is given
        #[arg(long, env = "TXPOOLD_DATADIR", value_name = "DIR")]
        datadir: Option<PathBuf>,
        #[command(flatten)]
        endpoint: Endpoint,
    },
    /// Send the transactions of an export, or of geth's transactions.rlp
    ///
    /// They go to the running service. With --datadir and no --url, they go into that folder, on
    /// which no service may be running, under the settings given here.
    Import {
        /// What to read [default: standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        client: Client,
        #[command(flatten)]
        settings: Box<Settings>,
    },
}

#[derive(Args)]
pub(crate) struct Client {
    #[command(flatten)]
    endpoint: Endpoint,
    /// Print JSON, one value a line
    #[arg(long)]
    json: bool,
}

#[derive(Args, serde::Serialize)]
pub(crate) struct Filter {
    /// Only from these senders
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = item::<Address>)]
    from: Vec<Address>,
    /// Only to these recipients
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = item::<Address>)]
    to: Vec<Address>,
    /// Only changes to these states
    #[arg(long, alias = "state", value_name = "STATE", value_delimiter = ',', value_parser = ["queued", "pending", "mined", "replaced", "dropped"])]
    states: Vec<String>,
    /// Add the transaction to each event
    #[arg(long, requires = "json")]
    full: bool,
    /// Begin after the event with this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    Transaction(TxHash),
    Sender(Address),
}

fn target(text: &str) -> Result<Target, &'static str> {
    let target = item(text).map(Target::Transaction).or_else(|_| item(text).map(Target::Sender));
    target.map_err(|_| "expected a hash of 64 hex digits, or an address of 40")
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode, Error> {
        let succeeded = match self {
            Self::Status(client) => {
                client.ask("txpool_health", [], report::health).await?["ready"] == true
            }
            Self::Tx { hash, client } => {
                let method = "txpool_transactionStatus";
                !client.ask(method, [json!(hash)], report::transaction).await?.is_null()
            }
            Self::Account { address, client } => {
                client.ask("txpool_accountStatus", [json!(address)], report::account).await?;
                true
            }
            Self::Watch { filter, client } => return Err(client.watch(filter).await),
            Self::Send { raw, client } => transfer::send(raw, &client).await?,
            Self::Remove { target, admin_port, mut client } => {
                client.endpoint.default_to(admin_port);
                let (method, argument) = match target {
                    Target::Transaction(hash) => ("admin_removeTransaction", json!(hash)),
                    Target::Sender(address) => ("admin_removeSender", json!(address)),
                };
                client.ask(method, [argument], report::removal).await?["removed"] != json!([])
            }
            Self::Export { file, datadir, endpoint } => {
                transfer::export(file, datadir, &endpoint).await?;
                true
            }
            Self::Import { file, client, settings } => {
                transfer::import(file, &client, &settings).await?
            }
        };
        Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Client {
    /// Calls `method`, and prints its result.
    async fn ask<const N: usize>(
        &self,
        method: &str,
        arguments: [Value; N],
        describe: fn(&Value) -> Vec<String>,
    ) -> Result<Value, Error> {
        let result = self.endpoint.connect()?.call(method, &arguments).await?;
        self.print(&result, describe).map(|()| result)
    }

    fn print(&self, value: &Value, describe: fn(&Value) -> Vec<String>) -> Result<(), Error> {
        let lines = if self.json { vec![value.to_string()] } else { describe(value) };
        let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
        io::stdout().write_all(text.as_bytes()).map_err(Error::Output)
    }

    /// A broken stream is resumed from its cursor, so this ends only where events would be missed.
    async fn watch(&self, mut filter: Filter) -> Error {
        loop {
            let subscribed = self.endpoint.subscribe(rpc_params!["events", &filter]).await;
            let (_connection, mut events) = match subscribed {
                Ok(subscribed) => subscribed,
                Err(error) => return error.into(),
            };
            eprintln!("watching {}", self.endpoint);
            while let Some(Ok(event)) = events.next().await {
                if let Err(error) = self.print(&event, report::event) {
                    return error;
                }
                filter.after = event["cursor"].as_str().map(Into::into);
            }
            if filter.after.is_none() {
                return self.endpoint.unreachable("the connection was closed").into();
            }
        }
    }
}
