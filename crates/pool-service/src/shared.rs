//! A result that is costly to work out, shared among readers so that it takes a twentieth of a core.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A result is shared for this many times as long as its work took.
const REST: u32 = 20;
/// Work as short as this is done anew for each reader, who then sees its own last write.
const CHEAP: Duration = Duration::from_millis(5);

/// The last result, and until when it is shared.
#[derive(Debug)]
pub(crate) struct Shared<T>(Mutex<Option<(Arc<T>, Instant)>>);

impl<T> Shared<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// It blocks while another reader does the work.
    pub(crate) fn get(&self, work: impl FnOnce() -> T) -> Arc<T> {
        let mut last = self.0.lock();
        if let Some((result, _)) = last.as_ref().filter(|(_, end)| *end > Instant::now()) {
            return result.clone();
        }
        let started = Instant::now();
        let result = Arc::new(work());
        let rest = started.elapsed().saturating_sub(CHEAP) * REST;
        last.insert((result, Instant::now() + rest)).0.clone()
    }
}
