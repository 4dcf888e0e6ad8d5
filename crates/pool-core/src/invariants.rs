//! A check of everything that the pool keeps incrementally against a recount, for tests.

use itertools::Itertools;

use crate::index::{Filing, SenderIndex, TxIndex};
use crate::{Pool, Wei};

impl Pool {
    /// Panics if a total, an index or the split into pending and queued is wrong.
    pub fn assert_invariants(&self) {
        let (mut tx_index, mut sender_index) = (TxIndex::default(), SenderIndex::default());
        assert_eq!(self.by_hash.len(), self.entries.len());
        assert_eq!(self.senders.len(), self.entries.keys().map(|key| key.sender).dedup().count());
        for (&address, sender) in &self.senders {
            let entries: Vec<_> = self.entries_from(address, 0).collect();
            let (mut run_end, mut run_cost, mut unminable_bytes) =
                (sender.account.nonce, Wei::ZERO, 0);
            for entry in &entries {
                let tx = &entry.tx;
                assert!(tx.nonce() >= sender.account.nonce, "a used nonce is pooled");
                assert_eq!(self.by_hash.get(&tx.hash()), Some(tx));
                assert_eq!(entry.barred.is_some(), self.head.rules.check(tx).is_err());
                assert!(sender.local || entry.barred.is_none(), "a barred remote is pooled");
                let pending = tx.nonce() == run_end
                    && entry.barred.is_none()
                    && run_cost + tx.cost() <= sender.balance();
                assert_eq!(entry.is_pending(), pending);
                if pending {
                    (run_end, run_cost) = (run_end + 1, run_cost + tx.cost());
                }
                unminable_bytes += if sender.is_unminable(tx.nonce()) { tx.size() } else { 0 };
                tx_index.insert(entry, sender.local);
            }
            assert_eq!((sender.run_end, sender.run_cost), (run_end, run_cost));
            assert_eq!((sender.reported_end, sender.unreported.len()), (run_end, 0));
            assert_eq!((sender.count, sender.unminable_bytes), (entries.len(), unminable_bytes));
            assert_eq!(
                sender.blob_txs,
                entries.iter().filter(|entry| entry.tx.has_blobs()).count()
            );
            assert_eq!(sender.total_cost, entries.iter().map(|entry| entry.tx.cost()).sum::<Wei>());
            assert!(sender.local || sender.total_cost <= sender.balance(), "a remote is overdrawn");
            assert!(sender.local || sender.queued() <= self.config.account_queue);

            let entry = |nonce| entries.iter().copied().find(|entry| entry.tx.nonce() == nonce);
            let mut unfiled = sender.clone();
            unfiled.filing = Filing::default();
            assert_eq!(sender.filing, Filing::of(&unfiled, entry));
            sender_index.replace(address, &Filing::default(), &sender.filing);
        }
        assert_eq!(self.tx_index, tx_index);
        assert_eq!(self.sender_index, sender_index);
        assert!(tx_index.remote_slots <= self.config.remote_capacity());
        assert!(sender_index.remote_queued <= self.config.global_queue);
    }
}
