//! The commands that are clients of a running service.

mod explain;
mod input;
mod lookup;
mod output;
mod report;
mod rpc;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;

use alloy_primitives::{Address, TxHash};
use clap::{Args, Subcommand};
use jsonrpsee::types::error::METHOD_NOT_FOUND_CODE;
use rpc_api::types::{EventFilter, Removals};
use rpc_api::{AdminApiClient, TxpoolApiClient};

use self::output::Client;
pub(crate) use self::output::printable;
use self::rpc::Endpoint;
use crate::error::{ClientError, Error};
use crate::settings::Settings;
use crate::values::{item, number};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the pool's size, head and upstreams; fails if the service is not ready
    Status(Client),
    /// Show where a transaction stands, or what became of it; fails if neither the pool nor the chain has it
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
    /// List the stuck accounts, oldest first
    Stuck(Client),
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
    /// Write the pooled local transactions, one a line
    ///
    /// References and held-back bumps are written only from the admin port or from --datadir.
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
    /// Add each transaction's final event
    #[arg(long)]
    finality: bool,
    /// Begin after the event with this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl From<Filter> for EventFilter {
    fn from(Filter { from, to, states, full, finality, after }: Filter) -> Self {
        let states = states.into_iter().map(|name| serde_json::from_value(name.into()));
        Self {
            from: Some(from.into_iter().collect()),
            to: Some(to.into_iter().collect()),
            states: Some(states.flatten().collect()),
            full: Some(full),
            finality: finality.then_some(true),
            after,
        }
    }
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
                client.show(async |it| it.health().await, report::health).await?.ready
            }
            Self::Tx { hash, client } => explain::transaction(&client, hash).await?,
            Self::Account { address, client } => {
                explain::account(&client, address).await.map(|()| true)?
            }
            Self::Stuck(client) => explain::stuck(&client).await.map(|()| true)?,
            Self::Watch { filter, client } => return Err(watch(&client, filter.into()).await),
            Self::Send { raw, client } => transfer::send(raw, &client).await?,
            Self::Remove { target, admin_port, mut client } => {
                client.endpoint.default_to(admin_port);
                !remove(&client, target).await?.removed.is_empty()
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

async fn remove(client: &Client, target: Target) -> Result<Removals, Error> {
    let removals = client.show(
        async |it| match target {
            Target::Transaction(hash) => it.remove_transaction(hash).await,
            Target::Sender(address) => it.remove_sender(address).await,
        },
        report::removals,
    );
    removals.await.map_err(|error| match error {
        Error::Client(ClientError::Refused(it)) if it.code() == METHOD_NOT_FOUND_CODE => {
            ClientError::NotAdmin(client.endpoint.to_string()).into()
        }
        other => other,
    })
}

/// A broken stream is resumed from its cursor, so this ends only where events would be missed.
async fn watch(client: &Client, mut filter: EventFilter) -> Error {
    loop {
        let (_connection, mut events) = match client.endpoint.subscribe(filter.clone()).await {
            Ok(subscribed) => subscribed,
            Err(error) => return error.into(),
        };
        eprintln!("watching {}", client.endpoint);
        while let Some(Ok(event)) = events.next().await {
            if let Err(error) = client.print(&event, report::event) {
                return error;
            }
            filter.after = Some(event.cursor);
        }
        if filter.after.is_none() {
            return client.endpoint.unreachable("the connection was closed").into();
        }
    }
}
