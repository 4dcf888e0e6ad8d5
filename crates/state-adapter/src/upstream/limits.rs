//! How much a node takes in one message, learnt from what it has refused.
//!
//! Nodes refuse in many ways, and some look like a passing fault. So what is learnt is forgotten
//! after a while, and a wrong lesson costs only some extra messages until then.

use std::time::Duration;

use tokio::time::Instant;

/// What most nodes and providers take. Blob transactions are large, and geth takes 5 MiB a request.
const USUAL: Size = Size { calls: 100, bytes: 2 << 20 };
/// No node refuses a shorter message for its length.
const SHORT: usize = 64 << 10;
const MEMORY: Duration = Duration::from_secs(30 * 60);
/// A connection may close over one long call by chance, but hardly this often.
const STRIKES: u32 = 2;

/// The size of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) calls: usize,
    pub(super) bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Limits(Option<Learnt>);

#[derive(Debug)]
struct Learnt {
    at: Instant,
    message: Size,
    /// How often the connection closed over a lone long call, and the longest of those calls.
    strikes: (u32, usize),
}

impl Limits {
    /// The most to put into one message. A lone call may be longer.
    pub(super) fn message(&self, now: Instant) -> Size {
        self.learnt(now).map_or(USUAL, |learnt| learnt.message)
    }

    /// Whether a call of this length would only cost the connection again.
    pub(super) fn would_disconnect(&self, bytes: usize, now: Instant) -> bool {
        let strikes = self.learnt(now).map(|learnt| learnt.strikes);
        strikes.is_some_and(|(count, longest)| count >= STRIKES && bytes >= longest)
    }

    /// The node refused a batch of this size as a whole.
    pub(super) fn note_refused(&mut self, batch: Size, now: Instant) {
        let message = &mut self.renew(now).message;
        if batch.bytes > SHORT {
            message.bytes = message.bytes.min(batch.bytes / 2);
        } else {
            message.calls = message.calls.min(batch.calls / 2).max(1);
        }
    }

    /// The WebSocket closed while a message of this size was unanswered.
    pub(super) fn note_disconnected(&mut self, message: Size, now: Instant) {
        if message.bytes > SHORT {
            self.note_refused(message, now);
            if message.calls == 1 {
                let (count, longest) = &mut self.renew(now).strikes;
                // After the strikes only shorter calls are tried, and each lowers the bound.
                *longest =
                    if *count < STRIKES { message.bytes.max(*longest) } else { message.bytes };
                *count += 1;
            }
        }
    }

    fn learnt(&self, now: Instant) -> Option<&Learnt> {
        self.0.as_ref().filter(|learnt| now < learnt.at + MEMORY)
    }

    fn renew(&mut self, now: Instant) -> &mut Learnt {
        let known = self.learnt(now).map(|learnt| (learnt.message, learnt.strikes));
        let (message, strikes) = known.unwrap_or((USUAL, (0, 0)));
        self.0.insert(Learnt { at: now, message, strikes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_halves_the_measure_that_was_large_until_it_is_forgotten() {
        let (mut limits, now) = (Limits::default(), Instant::now());
        limits.note_refused(Size { calls: 6, bytes: 1_200_000 }, now);
        assert_eq!(limits.message(now), Size { calls: 100, bytes: 600_000 });
        limits.note_refused(Size { calls: 3, bytes: 900 }, now);
        assert_eq!(limits.message(now), Size { calls: 1, bytes: 600_000 });
        assert_eq!(limits.message(now + MEMORY), USUAL);
    }

    #[test]
    fn only_a_long_call_that_closed_the_connection_twice_is_held_back() {
        let (mut limits, now) = (Limits::default(), Instant::now());
        for bytes in [300, 300, 300, 900_000] {
            limits.note_disconnected(Size { calls: 1, bytes }, now);
            assert!(!limits.would_disconnect(bytes, now));
        }
        limits.note_disconnected(Size { calls: 1, bytes: 900_000 }, now);
        assert!(limits.would_disconnect(900_000, now));
        assert!(!limits.would_disconnect(800_000, now));
    }
}
