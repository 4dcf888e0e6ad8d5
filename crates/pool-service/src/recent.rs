//! The little that is kept of the recent past, so that a dashboard has one as soon as it opens.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::events::{Event, TxEvent};

/// Ten minutes, at one a second.
const SIZES: usize = 600;
const EVENTS: usize = 12;

#[derive(Debug, Default)]
pub struct Recent {
    sizes: Mutex<VecDeque<(u64, u64)>>,
    events: Mutex<VecDeque<TxEvent>>,
    going_tip: Mutex<u128>,
}

impl Recent {
    /// How many transactions were pending and queued in each second, oldest first.
    pub fn sizes(&self) -> Vec<(u64, u64)> {
        self.sizes.lock().clone().into()
    }

    /// The last changes of state, newest first, however many blocks have come since.
    pub fn events(&self) -> Vec<TxEvent> {
        self.events.lock().clone().into()
    }

    /// To be called once a second.
    pub fn note_size(&self, counts: (u64, u64)) {
        let mut sizes = self.sizes.lock();
        sizes.push_back(counts);
        if sizes.len() > SIZES {
            sizes.pop_front();
        }
    }

    pub(crate) fn note_events(&self, events: &[Event]) {
        let changes = events.iter().rev().filter_map(|event| match event {
            Event::Tx(event) if event.changes_state() => Some(event.clone()),
            _ => None,
        });
        let mut newest: VecDeque<_> = changes.take(EVENTS).collect();
        let mut kept = self.events.lock();
        newest.extend(kept.drain(..).take(EVENTS - newest.len()));
        *kept = newest;
    }

    /// The node's `answer`, or else its last one.
    pub(crate) fn going_tip(&self, answer: Option<u128>) -> u128 {
        let mut last = self.going_tip.lock();
        *last = answer.unwrap_or(*last);
        *last
    }
}
