//! `txpool_content`, `txpool_contentFrom` and `txpool_inspect`, written from a snapshot a chunk at a time, so that a reply of any size
//! takes little memory and holds up no writer.

use std::hint::black_box;
use std::io::Write;
use std::ops::RangeInclusive;

use alloy_primitives::Address;
use pool_core::{Key, Listed, Snapshot, Tx};

use super::json::Json;

/// Small enough to stay in the cache between being written and being sent.
pub(crate) const CHUNK_SIZE: usize = 128 << 10;
/// A chunk also ends, even empty, once it has passed this many transactions of either section.
const CHUNK_ENTRIES: usize = 4096;
const READ_AHEAD: usize = 32;
const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Whole transactions, by sender and nonce.
    Content,
    /// One line each, by sender and nonce.
    Inspect,
    /// Whole transactions of one sender, by nonce.
    ContentFrom(Address),
}

/// A reply that is being written. It yields chunks of JSON text.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    snapshot: Snapshot,
    style: Style,
    has_begun: bool,
    /// Whether the pending section is under way or the queued one, and from where; `None` at the end.
    position: Option<(bool, Key)>,
    /// The first and the last queued key that the pending section has passed.
    queued: Option<(Key, Key)>,
    /// Whose transactions were last written in this section.
    open_sender: Option<Address>,
}

impl Listing {
    pub(crate) const fn new(snapshot: Snapshot, style: Style) -> Self {
        let position = Some((true, *style.keys().start()));
        Self { snapshot, style, has_begun: false, position, queued: None, open_sender: None }
    }

    pub(crate) const fn is_finished(&self) -> bool {
        self.position.is_none()
    }

    /// Writes one section's entries from `start`, and returns where it ran out of room, if it did.
    fn write_section(&mut self, out: &mut Json, pending: bool, start: Key) -> Option<Key> {
        let by_sender = !matches!(self.style, Style::ContentFrom(_));
        let end = self.queued.filter(|_| !pending).map_or(*self.style.keys().end(), |it| it.1);
        let entries = read_ahead(self.snapshot.range(start..=end), pending, self.style);
        for (passed, listed) in entries.enumerate() {
            if out.len() >= CHUNK_SIZE || passed == CHUNK_ENTRIES {
                return Some(listed.key);
            }
            if listed.pending != pending {
                if pending {
                    self.queued.get_or_insert((listed.key, listed.key)).1 = listed.key;
                }
                continue;
            }
            let Key { sender, nonce } = listed.key;
            match self.open_sender.replace(sender) {
                Some(previous) if previous == sender => out.raw(","),
                Some(_) => out.raw("},").checksummed_key(sender),
                None if by_sender => out.checksummed_key(sender),
                None => out,
            };
            out.raw("\"").value(&nonce).raw("\":");
            match self.style {
                Style::Inspect => out.summary(listed.tx),
                Style::Content | Style::ContentFrom(_) => out.transaction(listed.tx),
            };
        }
        if self.open_sender.take().is_some() && by_sender {
            out.raw("}");
        }
        None
    }
}

impl Iterator for Listing {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        self.position?;
        let mut out = Json::default();
        if std::mem::replace(&mut self.has_begun, true) {
            out.0.reserve(CHUNK_SIZE + CHUNK_SIZE / 8);
        } else {
            out.raw(r#"{"pending":{"#);
        }
        while let Some((pending, start)) = self.position {
            if let Some(key) = self.write_section(&mut out, pending, start) {
                self.position = Some((pending, key));
                break;
            }
            self.position = self.queued.filter(|_| pending).map(|(first, _)| (false, first));
            if pending {
                out.raw(r#"},"queued":{"#);
            }
            if self.is_finished() {
                out.raw("}}");
            }
        }
        Some(out.0)
    }
}

/// Transactions lie all over the heap, and a writer would wait for each in turn. Touching several in
/// a tight loop first makes those waits overlap.
fn read_ahead<'a>(
    mut entries: impl Iterator<Item = Listed<'a>>,
    pending: bool,
    style: Style,
) -> impl Iterator<Item = Listed<'a>> {
    let next_window = move || {
        let mut window = Vec::with_capacity(READ_AHEAD);
        window.extend(entries.by_ref().take(READ_AHEAD));
        let written = || window.iter().filter(|it| it.pending == pending).map(|it| it.tx);
        written().for_each(|tx| _ = black_box((tx.raw().len(), tx.sender(), tx.received_at())));
        let raws = || written().map(|tx| tx.raw());
        // The fields before the data, which are all that a summary needs.
        raws().for_each(|raw| _ = black_box((raw[0], raw.get(CACHE_LINE).copied())));
        if style != Style::Inspect {
            let rest = raws().flat_map(|raw| raw.iter().step_by(CACHE_LINE).skip(2));
            rest.for_each(|byte| _ = black_box(*byte));
        }
        (!window.is_empty()).then_some(window)
    };
    std::iter::from_fn(next_window).flatten()
}

impl Style {
    const fn keys(self) -> RangeInclusive<Key> {
        match self {
            Self::ContentFrom(sender) => Key::from_nonce(sender, 0),
            Self::Content | Self::Inspect => {
                Key::FIRST..=Key::new(Address::repeat_byte(0xff), u64::MAX)
            }
        }
    }
}

impl Json {
    fn checksummed_key(&mut self, sender: Address) -> &mut Self {
        self.raw("\"").raw(sender.to_checksum_buffer(None).as_str()).raw("\":{")
    }

    fn summary(&mut self, tx: &Tx) -> &mut Self {
        match tx.checksummed_recipient() {
            Some(to) => self.raw("\"0x").raw(to).raw(": "),
            None => self.raw("\"contract creation: "),
        };
        match u64::try_from(tx.value()) {
            Ok(value) => _ = self.value(&value),
            Err(_) => _ = write!(self.0, "{}", tx.value()),
        }
        self.raw(" wei + ").value(&tx.gas_limit()).raw(" gas × ").value(&tx.fee_cap()).raw(" wei\"")
    }
}
