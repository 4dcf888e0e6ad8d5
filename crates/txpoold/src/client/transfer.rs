//! Moving raw transactions in and out: of a running service, or of a data folder at rest.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloy_primitives::{Bytes, TxHash, U64};
use jsonrpsee::types::error::METHOD_NOT_FOUND_CODE;
use pool_service::{Service, Store};
use rpc_api::types::{ErrorData, ExportLine, Listed, Query, RawTransaction};
use rpc_api::{AdminApiClient, RpcError, TxpoolApiClient, params};
use serde::Serialize;
use serde_json::json;

use super::input::Input;
use super::output::{Client, printable};
use super::rpc::{Connection, Endpoint};
use crate::error::{ClientError, Error};
use crate::open::{Opened, open};
use crate::settings::Settings;
use crate::telemetry;

const PAGE: usize = 10_000;

/// Returns whether every transaction is now pooled or mined.
pub(super) async fn send(arguments: Vec<String>, client: &Client) -> Result<bool, Error> {
    let from_standard_input = arguments.is_empty() || arguments == ["-"];
    let input =
        if from_standard_input { Input::of_file(None) } else { Input::of_arguments(arguments) };
    let mut all_pooled = true;
    let report = |place: &str, outcome| match outcome {
        Outcome::Admitted(hash) | Outcome::Known(hash) | Outcome::Mined(hash) => {
            client.print(&json!({ "hash": hash }), |_| vec![hash.to_string()])
        }
        Outcome::NonceUsed(error) | Outcome::Refused(error) => {
            all_pooled = false;
            complain(place, &error);
            client.print(&json!({ "error": error }), |_| Vec::new())
        }
    };
    Destination::Remote(client.endpoint.connect()?).send_all(input, report).await?;
    Ok(all_pooled)
}

/// Returns whether none was refused. One whose nonce is used is no loss: old journals hold many.
pub(super) async fn import(
    file: Option<PathBuf>,
    client: &Client,
    settings: &Settings,
) -> Result<bool, Error> {
    #[derive(Default, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Totals {
        imported: usize,
        known: usize,
        nonce_used: usize,
        refused: usize,
    }
    let mut totals = Totals::default();
    let count = |place: &str, outcome| {
        match outcome {
            Outcome::Admitted(_) => totals.imported += 1,
            Outcome::Known(_) => totals.known += 1,
            Outcome::Mined(_) | Outcome::NonceUsed(_) => totals.nonce_used += 1,
            Outcome::Refused(error) => {
                totals.refused += 1;
                complain(place, &error);
            }
        }
        Ok(())
    };
    let input = Input::of_file(file);
    if settings.datadir.is_none() || client.endpoint.is_given() {
        Destination::Remote(client.endpoint.connect()?).send_all(input, count).await?;
    } else {
        settings.check()?;
        let _log = telemetry::Log::start(settings);
        let Opened { chain, store, .. } = open(settings, std::future::pending()).await?;
        let mut running = crate::start::start(settings, &chain, store).await?;
        running.synced().await?;
        let sent = Destination::Own(running.service()).send_all(input, count).await;
        running.stop().await?;
        sent?;
    }
    let Totals { imported, known, nonce_used, refused } = totals;
    let summary = format!(
        "{imported} imported, {known} already known, {nonce_used} with a used nonce, {refused} refused"
    );
    client.print(&totals, |_| vec![summary]).map(|()| refused == 0)
}

fn complain(place: &str, error: &RpcError) {
    eprintln!("{place}: {}", printable(error.message()));
}

enum Outcome {
    Admitted(TxHash),
    Known(TxHash),
    Mined(TxHash),
    NonceUsed(RpcError),
    Refused(RpcError),
}

impl From<Result<TxHash, RpcError>> for Outcome {
    fn from(reply: Result<TxHash, RpcError>) -> Self {
        let error = match reply {
            Ok(hash) => return Self::Admitted(hash),
            Err(error) => error,
        };
        let data = ErrorData::of(&error).unwrap_or_default();
        match (&*data.reason, data.hash) {
            ("already-known", Some(hash)) => Self::Known(hash),
            ("nonce-too-low", Some(hash)) if data.block_number.is_some() => Self::Mined(hash),
            ("nonce-too-low", _) => Self::NonceUsed(error),
            _ => Self::Refused(error),
        }
    }
}

enum Destination<'a> {
    Remote(Connection<'a>),
    Own(&'a Arc<Service>),
}

impl Destination<'_> {
    async fn send_all(
        &self,
        mut input: Input,
        mut report: impl FnMut(&str, Outcome) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let batch = input.next_batch().await?;
            if batch.is_empty() {
                return Ok(());
            }
            // Only the last of a batch can be more than plain bytes.
            let raws = batch.iter().filter_map(|item| match &item.line {
                Ok(ExportLine::Plain(raw)) => Some(raw.0.clone().into()),
                _ => None,
            });
            let mut replies = self.send(raws.collect()).await?.into_iter();
            for item in batch {
                let reply = match item.line {
                    Ok(ExportLine::Plain(_)) => {
                        replies.next().unwrap_or_else(|| Err(params::server_error("no reply")))
                    }
                    Ok(line) => self.import(line).await?,
                    Err(cause) => Err(params::invalid(cause)),
                };
                report(&item.place, reply.into())?;
            }
        }
    }

    async fn import(&self, line: ExportLine) -> Result<Result<TxHash, RpcError>, Error> {
        let service = match self {
            Self::Remote(service) => service,
            Self::Own(service) => return Ok(rpc_server::import(service, line, false).await),
        };
        let reply = match (service.call(async |it| it.import(line.clone()).await).await, line) {
            (Err(error), ExportLine::Send(send)) if is_not_admin(&error) && send.key.is_none() => {
                let is_named = send.reference.is_some();
                match service.call(async |it| it.send(send.into()).await).await {
                    // For plain bytes these count as done.
                    Err(ClientError::Refused(refusal))
                        if is_named
                            && ErrorData::of(&refusal).is_some_and(|data| {
                                matches!(&*data.reason, "already-known" | "nonce-too-low")
                            }) =>
                    {
                        let cause = refusal.message();
                        return Ok(Err(params::invalid(format!(
                            "{cause}, so its reference is not kept; import by the admin port or --datadir"
                        ))));
                    }
                    reply => reply,
                }
            }
            (Err(error), _) if is_not_admin(&error) => {
                let advice = "this reference can be imported only by the admin port or --datadir";
                return Ok(Err(params::invalid(advice)));
            }
            (reply, _) => reply,
        };
        match reply {
            Err(ClientError::Refused(refusal)) => Ok(Err(refusal)),
            reply => Ok(Ok(reply?)),
        }
    }

    async fn send(&self, raws: Vec<Bytes>) -> Result<Vec<Result<TxHash, RpcError>>, Error> {
        match self {
            _ if raws.is_empty() => Ok(Vec::new()),
            Self::Remote(service) => Ok(service.send_all(raws).await?),
            Self::Own(service) => {
                let count = raws.len();
                let mut sends = service.check(raws.into_iter().map(Into::into).collect()).await;
                sends.admit(count).await;
                let outcomes = sends.finish().await.into_iter();
                Ok(outcomes.map(|outcome| outcome.map_err(rpc_server::rejected)).collect())
            }
        }
    }
}

/// A file is replaced only by a whole, synced export: it may be the backup.
pub(super) async fn export(
    file: Option<PathBuf>,
    datadir: Option<PathBuf>,
    endpoint: &Endpoint,
) -> Result<(), Error> {
    let datadir = datadir.filter(|_| !endpoint.is_given());
    let Some(path) = file.filter(|path| path != "-") else {
        return write_locals(io::stdout().lock(), datadir, endpoint).await;
    };
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(Error::Output)?;
    write_locals(&mut draft, datadir, endpoint).await?;
    draft.as_file().sync_all().and_then(|()| Ok(_ = draft.persist(&path)?)).map_err(Error::Output)
}

fn is_not_admin(error: &ClientError) -> bool {
    matches!(error, ClientError::Refused(refusal) if refusal.code() == METHOD_NOT_FOUND_CODE)
}

/// Writes the locals with their references and bumps. Returns `false` if the service keeps those from us.
async fn write_as_admin(
    service: &Connection<'_>,
    mut write: impl FnMut(ExportLine) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut cursor = None;
    loop {
        let page = match service.call(async |it| it.export(cursor.clone()).await).await {
            Err(error) if cursor.is_none() && is_not_admin(&error) => return Ok(false),
            page => page?,
        };
        page.lines.into_iter().try_for_each(&mut write)?;
        cursor = page.next;
        if cursor.is_none() {
            return Ok(true);
        }
    }
}

async fn write_locals(
    out: impl Write,
    datadir: Option<PathBuf>,
    endpoint: &Endpoint,
) -> Result<(), Error> {
    let mut out = BufWriter::new(out);
    let mut write = |line: ExportLine| {
        let written = match line {
            ExportLine::Plain(raw) => writeln!(out, "{}", Bytes::from(raw.0)),
            line => writeln!(out, "{}", json!(line)),
        };
        written.map_err(Error::Output)
    };
    if let Some(folder) = datadir {
        if !Store::exists(&folder) {
            return Err(Error::NoStore(folder));
        }
        Store::open(&folder)?.export()?.try_for_each(|it| write(rpc_server::export_line(it?)))?;
    } else if let service = endpoint.connect()?
        && !write_as_admin(&service, &mut write).await?
    {
        eprintln!(
            "references and held-back bumps are left out: they need the admin port or --datadir"
        );
        let (yes, limit) = (Some(true), Some(U64::from(PAGE)));
        let mut query = Query { locals_only: yes, raw: yes, limit, ..Query::default() };
        loop {
            let page = service.call(async |it| it.query(Some(query.clone())).await).await?;
            for listed in page.transactions {
                let Listed::Raw(raw) = listed else {
                    return Err(endpoint.unreachable("its reply is not what was asked for").into());
                };
                write(ExportLine::Plain(RawTransaction(raw.into())))?;
            }
            query.cursor = page.next;
            if query.cursor.is_none() {
                break;
            }
        }
    }
    out.flush().map_err(Error::Output)
}
