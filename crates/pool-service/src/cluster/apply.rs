//! Takes etcd's entries into the pool. Nothing is judged here, and no signature is recovered.

use std::sync::Arc;

use alloy_primitives::TxHash;
use borsh::BorshDeserialize;
use etcd_client::KeyValue;
use pool_core::{Key, Origin, Reason, State as TxState, Time};

use super::Cluster;
use super::entry::{Entry, Holder, Named, Pooled};
use super::session::Fault;
use crate::ledger::Fate;
use crate::sharing::ClusterDown;
use crate::state::{Ahead, State};
use crate::{Delivery, Failure, Service, blocking};

const ENTRIES_PER_LOCK: usize = 256;
/// Past this many bytes, applying waits for the journal.
const MAX_UNSYNCED: usize = 8 << 20;

impl Cluster {
    pub(super) async fn apply(
        &self,
        service: &Arc<Service>,
        writes: impl IntoIterator<Item = &KeyValue>,
    ) -> Result<(), Fault> {
        let (mut entries, mut deliveries, mut pins) = (Vec::new(), Vec::new(), Vec::new());
        for write in writes {
            match self.keys.parse(write.key()) {
                Some(Named::Entry(key)) => entries.push((key, decode::<Entry>(write)?)),
                Some(Named::Deliveries) => {
                    deliveries.extend(decode::<Vec<(TxHash, Delivery)>>(write)?)
                }
                Some(Named::Guard(_)) | None => {}
            }
        }
        for (key, entry) in &mut entries {
            let Holder::Pooled(pooled) = &mut entry.holder else {
                self.removed.lock().insert(*key);
                continue;
            };
            self.removed.lock().remove(key);
            if let Some(raw) = pooled.with_blobs.take() {
                let (service, hash) = (service.clone(), pooled.stored.0.tx.hash());
                let pin = blocking(move || service.blobs.keep(hash, &raw)).await;
                let unkept =
                    |error| ClusterDown(format!("its blobs cannot be stored: {error}").into());
                pins.push(pin.map_err(unkept)?);
            }
        }
        for entries in entries.chunks(ENTRIES_PER_LOCK) {
            let now = service.now();
            let (unsynced, ticket) = service.write(|state| {
                entries.iter().for_each(|(key, entry)| state.apply_entry(*key, entry, now));
                (state.outbox.bytes, state.outbox.ticket())
            });
            if unsynced > MAX_UNSYNCED {
                service.journal.eventually_committed(ticket).await;
            }
        }
        if !deliveries.is_empty() {
            service.write(|state| state.note_deliveries(deliveries));
        }
        Ok(())
    }
}

fn decode<T: BorshDeserialize>(write: &KeyValue) -> Result<T, Fault> {
    borsh::from_slice(write.value()).map_err(|cause| {
        let key = String::from_utf8_lossy(write.key());
        Fault::Fatal(Failure::Cluster(format!(
            "{key} in etcd is damaged ({cause}); delete that key"
        )))
    })
}

impl State {
    fn apply_entry(&mut self, key: Key, Entry { replaced, holder }: &Entry, now: Time) {
        let hash = match holder {
            Holder::Pooled(pooled) => pooled.stored.0.tx.hash(),
            Holder::Removed(hash) => *hash,
        };
        let held = self.pool.get(key).map(|(saved, _)| saved);
        let outbid_by_mirror = held.as_ref().is_some_and(|held| held.origin == Origin::Mirror);
        if self.ledger.get(&hash).is_some_and(|fate| fate.used_at.is_some() || outbid_by_mirror) {
            return;
        }
        // Those that this replica never saw, or never saw leave.
        for (old, new) in replaced.iter().zip(replaced.iter().skip(1).chain([&hash])) {
            self.learn(*old, key, TxState::Replaced(*new));
        }
        match holder {
            Holder::Pooled(pooled) => self.impose(pooled, now),
            Holder::Removed(_) => {
                let held = held.map(|held| held.tx.hash());
                if let Some(held) = held.filter(|held| *held == hash || replaced.contains(held)) {
                    let changes = self.pool.remove(&held, now);
                    self.record(changes);
                }
                self.learn(hash, key, TxState::Dropped(Reason::Removed));
                self.ahead.remove(&key.sender);
            }
        }
        self.log_fates();
    }

    fn impose(&mut self, Pooled { stored, basis, next_nonce, .. }: &Pooled, now: Time) {
        let (tx, head) = (&stored.0.tx, *self.pool.head());
        let is_current = match self.pool.account(&tx.sender()) {
            Some(ours) => ours == basis.account,
            None => basis.read_at == Some(head.hash),
        };
        let changes = self.pool.insert_accepted(tx.clone(), true, basis.account, now);
        self.record(changes);
        if !is_current {
            // The refresh also tells the fate of a transaction whose nonce is already used here.
            self.stale.extend([tx.sender()]);
            let ahead: &mut Ahead = self.ahead.entry(tx.sender()).or_default();
            ahead.height = ahead.height.max(basis.height);
            ahead.next_nonce = ahead.next_nonce.max(*next_nonce);
        } else if let Some(ahead) = self.ahead.get_mut(&tx.sender()) {
            ahead.next_nonce = ahead.next_nonce.max(*next_nonce);
        }
    }

    fn learn(&mut self, hash: TxHash, key: Key, state: TxState) {
        if self.pool.by_hash(&hash).is_none() && self.ledger.get(&hash).is_none() {
            let (to, used_at, deliveries) = (None, None, Vec::new());
            let fate = Fate { hash, key, to, state, local: true, serial: 0, used_at, deliveries };
            self.ledger.tell(fate.clone());
            self.announce(fate);
        }
    }
}
