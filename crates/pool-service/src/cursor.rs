//! A reader's place among the events, as clients hold it.

use std::fmt;
use std::str::FromStr;

use alloy_primitives::{B64, hex};

/// Names the place behind one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Names the feed of one data folder.
    pub(crate) feed: B64,
    /// How many events that feed had stored, up to and including this one.
    pub(crate) position: u64,
    /// For an event that is not stored: the run of the service, and the event's number in that run.
    pub(crate) live: Option<(B64, u64)>,
}

impl Cursor {
    pub(crate) const fn stored(feed: B64, position: u64) -> Self {
        Self { feed, position, live: None }
    }

    /// Whether its event came no later than the one that brought the feed to `position`.
    pub const fn is_up_to(&self, position: u64) -> bool {
        self.position < position || (self.position == position && self.live.is_none())
    }

    /// How many stored events come before it.
    pub const fn position(&self) -> u64 {
        self.position
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:016x}", self.feed, self.position)?;
        self.live.map_or(Ok(()), |(run, sequence)| write!(f, "{run:x}{sequence:016x}"))
    }
}

impl FromStr for Cursor {
    type Err = CursorError;

    fn from_str(text: &str) -> Result<Self, CursorError> {
        let bytes = hex::decode(text).map_err(|_| CursorError::Malformed)?;
        let (feed, position, live) = match bytes.as_chunks() {
            ([feed, position], []) => (feed, position, None),
            ([feed, position, run, sequence], []) => {
                (feed, position, Some((run.into(), u64::from_be_bytes(*sequence))))
            }
            _ => return Err(CursorError::Malformed),
        };
        Ok(Self { feed: feed.into(), position: u64::from_be_bytes(*position), live })
    }
}

/// Why a stream cannot go on from where its reader stands.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
pub enum CursorError {
    #[error("not a cursor; pass the `cursor` of the last event that you handled")]
    #[strum(serialize = "cursor-malformed")]
    Malformed,
    #[error(
        "the cursor is from another replica or data folder; ask that one, or begin without `after`"
    )]
    #[strum(serialize = "cursor-from-other-run")]
    OtherRun,
    #[error(
        "events were missed: the cursor is too old (--txpool.history, --rpc.event-buffer); read the \
         statuses again, and begin without `after`"
    )]
    #[strum(serialize = "cursor-too-old")]
    TooOld,
}
