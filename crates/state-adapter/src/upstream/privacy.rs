//! Keeps what is not yet mined from read-only upstreams.
//!
//! They get no submissions, but a wallet's read can carry a transaction too: a receipt is asked for by
//! its hash, and a trace by its bytes. So every read is searched for either, whatever its method.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alloy_primitives::{B256, Bytes, TxHash};
use parking_lot::Mutex;
use serde_json::Value;

use super::seen::Seen;

/// A submission is remembered for one to two times this long: past a wallet's polling for a refused
/// transaction, and not so long that a mined one could be forgotten everywhere else.
const GENERATION: Duration = Duration::from_secs(15 * 60);

/// Tells whether a transaction that the pool holds or remembers is mined. `None` for any other.
pub type IsMined = Box<dyn Fn(&TxHash) -> Option<bool> + Send + Sync>;

/// The transactions that read-only upstreams must not hear of, unless a block holds them.
#[derive(Default)]
pub(super) struct Private {
    pub(super) pool: OnceLock<IsMined>,
    /// The pool shows no transaction that awaits the nodes' first answer, or that they refused.
    submitted: Mutex<Seen>,
    /// Whether any upstream has been read-only. Until then nothing is noted or searched.
    is_needed: AtomicBool,
}

impl Private {
    pub(super) fn set_needed(&self) {
        self.is_needed.store(true, Relaxed);
    }

    pub(super) fn is_needed(&self) -> bool {
        self.is_needed.load(Relaxed)
    }

    pub(super) fn note_submitted(&self, raws: &[Bytes]) {
        if self.is_needed() {
            for (tx, _) in raws.iter().flat_map(|raw| pool_core::decode(raw)) {
                let hash = *tx.tx_hash();
                self.submitted.lock().insert(hash);
            }
        }
    }

    pub(super) async fn forget_old_submissions(self: Arc<Self>) {
        loop {
            tokio::time::sleep(GENERATION).await;
            self.submitted.lock().age();
        }
    }

    /// Whether `json` holds a signed transaction or the hash of a private one, unless it `is_mined`.
    pub(super) fn is_in(&self, json: &Value, is_mined: &impl Fn(&TxHash) -> bool) -> bool {
        match json {
            Value::String(text) => match text.parse::<Bytes>() {
                Ok(bytes) => match B256::try_from(&bytes[..]) {
                    Ok(hash) => !is_mined(&hash) && self.holds(&hash),
                    Err(_) => {
                        pool_core::decode(&bytes).is_ok_and(|(tx, _)| !is_mined(tx.tx_hash()))
                    }
                },
                Err(_) => false,
            },
            Value::Array(items) => items.iter().any(|item| self.is_in(item, is_mined)),
            Value::Object(fields) => fields.values().any(|field| self.is_in(field, is_mined)),
            _ => false,
        }
    }

    fn holds(&self, hash: &TxHash) -> bool {
        let is_mined = self.pool.get().and_then(|is_mined| is_mined(hash));
        is_mined.map_or_else(|| self.submitted.lock().contains(hash), |is_mined| !is_mined)
    }
}
