//! Reads the feed a page at a time.

use std::sync::Arc;

use storage::DiskError;

use crate::context::Context;
use crate::cursor::{Cursor, CursorError};
use crate::events::TxEvent;
use crate::readers;

/// Why the feed cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error(transparent)]
    Cursor(#[from] CursorError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// A reader's place in the feed.
pub struct FeedReader {
    context: Arc<Context>,
    /// `None` for the oldest event kept, whichever that is by the first read.
    position: Option<u64>,
}

impl FeedReader {
    pub(crate) fn new(context: Arc<Context>, after: Option<Cursor>) -> Result<Self, CursorError> {
        if let Some(after) = after {
            let feed = context.journal().feed();
            let kept = feed.kept();
            // A cursor ahead of the feed is from a later copy of the folder.
            if after.feed != feed.cursor(0).feed || after.position > kept.end {
                return Err(CursorError::OtherRun);
            }
            if after.position < kept.start {
                return Err(CursorError::TooOld);
            }
        }
        Ok(Self { context, position: after.map(|after| after.position) })
    }

    pub(super) const fn at(context: Arc<Context>, position: u64) -> Self {
        Self { context, position: Some(position) }
    }

    /// The place behind all that it has read.
    pub fn cursor(&self) -> Cursor {
        let feed = self.context.journal().feed();
        feed.cursor(self.position.unwrap_or_else(|| feed.kept().start))
    }

    /// The next few hundred events at most; none at the end. Cancelling it loses nothing.
    pub async fn next_page(&mut self) -> Result<Vec<(Cursor, TxEvent)>, FeedError> {
        loop {
            let Cursor { feed, position, .. } = self.cursor();
            match self.read(position).await {
                // The oldest event has just fallen off, by a commit that may still be under way.
                Err(FeedError::Cursor(missed)) if self.position.is_none() => {
                    let _ = self.context.committed().await;
                    if self.cursor().position == position {
                        return Err(missed.into());
                    }
                }
                events => {
                    let events = events?;
                    self.position = Some(position + events.len() as u64);
                    let cursors = (position + 1..).map(|position| Cursor::stored(feed, position));
                    return Ok(cursors.zip(events).collect());
                }
            }
        }
    }

    /// Goes back to the place behind an event of the last page.
    pub const fn rewind_to(&mut self, cursor: Cursor) {
        self.position = Some(cursor.position);
    }

    pub fn is_at_end(&self) -> bool {
        self.cursor().position == self.context.journal().feed().kept().end
    }

    /// Waits until there is something to read.
    pub async fn ready(&self) {
        self.context.journal().feed().wait_for(self.cursor().position).await;
    }

    async fn read(&self, position: u64) -> Result<Vec<TxEvent>, FeedError> {
        let journal = self.context.journal();
        if let Some(events) = journal.feed().tail_from(position)? {
            return Ok(events);
        }
        let _turn = readers::turn().await;
        let events = journal.read(move |store| store.events_from(position)).await?;
        Ok(events.ok_or(CursorError::TooOld)?)
    }
}
