//! Raw transactions from arguments, from the lines of an export, or from geth's `transactions.rlp`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use alloy_primitives::{Bytes, hex};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rpc_api::types::{ExportLine, ExportedSend, ExportedVersion, RawTransaction};
use tokio::sync::mpsc;

use crate::error::Error;

/// A batch stays within a service's default limits, even with one largest transaction more.
const BATCH_COUNT: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
/// Above the hex of the largest transaction and its bumps. It bounds what a file that is no export can cost.
const MAX_LINE: u64 = 4 << 20;

pub(super) struct Item {
    /// Such as `line 3`.
    pub(super) place: String,
    pub(super) line: Result<ExportLine, String>,
}

/// Items that are read on a thread of their own, so that a line is sent as soon as it is typed.
pub(super) struct Input {
    name: String,
    items: mpsc::Receiver<io::Result<Item>>,
}

impl Input {
    pub(super) fn of_arguments(texts: Vec<String>) -> Self {
        let items = (1..).zip(texts).map(|(at, text)| Ok(decode(format!("argument {at}"), &text)));
        Self::spawn("the arguments".into(), move || Ok(Box::new(items)))
    }

    /// With no file, or with `-`, standard input.
    pub(super) fn of_file(file: Option<PathBuf>) -> Self {
        match file.filter(|path| path != "-") {
            Some(path) => Self::spawn(path.display().to_string(), || read(File::open(path)?)),
            None => Self::spawn("standard input".into(), || read(io::stdin())),
        }
    }

    fn spawn(name: String, open: impl FnOnce() -> io::Result<Items> + Send + 'static) -> Self {
        let (sender, items) = mpsc::channel(BATCH_COUNT);
        std::thread::spawn(move || match open() {
            Ok(mut items) => _ = items.try_for_each(|item| sender.blocking_send(item)),
            Err(error) => _ = sender.blocking_send(Err(error)),
        });
        Self { name, items }
    }

    /// What has been read by now, or else the next item. Empty at the end.
    pub(super) async fn next_batch(&mut self) -> Result<Vec<Item>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut next = self.items.recv().await;
        while let Some(item) = next.take() {
            let item = item.map_err(|source| Error::Input { name: self.name.clone(), source })?;
            bytes += match &item.line {
                Ok(ExportLine::Plain(raw)) => raw.0.len(),
                // It is sent alone.
                Ok(_) => BATCH_BYTES,
                Err(_) => 0,
            };
            batch.push(item);
            if batch.len() < BATCH_COUNT && bytes < BATCH_BYTES {
                next = self.items.try_recv().ok();
            }
        }
        Ok(batch)
    }
}

type Items = Box<dyn Iterator<Item = io::Result<Item>>>;

fn read(source: impl Read + 'static) -> io::Result<Items> {
    let mut source = BufReader::new(source);
    // An RLP string or list that is long enough for a signature. No text begins so.
    if let [0xb8..=0xba | 0xf8..=0xfa, ..] = source.fill_buf()? {
        let mut journal = Vec::new();
        source.read_to_end(&mut journal)?;
        return Ok(Box::new(records(journal.into()).map(Ok)));
    }
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(source));
    let lines = std::iter::from_fn(move || {
        let mut line = String::new();
        match text.by_ref().take(MAX_LINE).read_line(&mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 == MAX_LINE => {
                Some(Err(io::Error::other("a line is longer than any transaction")))
            }
            outcome => Some(outcome.map(|_| line)),
        }
    });
    let is_blank = |line: &String| line.trim().is_empty() || line.starts_with('#');
    let lines = (1..).zip(lines).filter(move |(_, line)| !line.as_ref().is_ok_and(is_blank));
    Ok(Box::new(lines.map(|(at, line)| Ok(decode(format!("line {at}"), &line?)))))
}

fn decode(place: String, text: &str) -> Item {
    let line = match text.trim() {
        json if json.starts_with('{') => {
            parse_object(json).map_err(|error| format!("not a line of an export: {error}"))
        }
        text => hex::decode(text.trim_matches('"'))
            .map(|raw| ExportLine::Plain(RawTransaction(raw)))
            .map_err(|error| format!("not a transaction in hex: {error}")),
    };
    Item { place, line }
}

/// Chooses the shape first, so that an error names the field.
fn parse_object(json: &str) -> serde_json::Result<ExportLine> {
    match serde_json::from_str::<serde_json::Value>(json)?.get("raw") {
        Some(_) => serde_json::from_str::<ExportedSend>(json).map(ExportLine::Send),
        None => serde_json::from_str::<ExportedVersion>(json).map(ExportLine::Version),
    }
}

/// geth writes a legacy transaction as its list, and a typed one as a string of its bytes.
fn records(mut journal: Bytes) -> impl Iterator<Item = Item> {
    (1..).map_while(move |at| {
        let (whole, place) = (std::mem::take(&mut journal), format!("record {at}"));
        let mut rest = Some(&whole[..]).filter(|rest| !rest.is_empty())?;
        let raw = alloy_rlp::Header::decode(&mut rest).map(|header| {
            let payload = whole.len() - rest.len();
            let end = payload + header.payload_length;
            journal = whole.slice(end..);
            let raw = &whole[if header.list { 0 } else { payload }..end];
            ExportLine::Plain(RawTransaction(raw.into()))
        });
        Some(Item {
            place,
            line: raw.map_err(|error| format!("the file is cut or damaged: {error}")),
        })
    })
}
