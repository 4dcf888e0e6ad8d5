//! Since when blocks could have taken a sender's first transaction.
//!
//! That is the later of two moments: when it came to be first in line, which is noted as its sender
//! settles, and when the fees last fell to what it offers. The second is looked up in the fees' past,
//! so a change of the fees touches no transaction.

use std::collections::VecDeque;

use alloy_primitives::Address;

use crate::pool::sender_mut;
use crate::{Fees, Key, Listed, Pool, Time};

/// So many falls of a fee in a row are remembered. What came before them is long past.
const MAX_PEAKS: usize = 1024;

/// A time, and the number of the head at that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Moment {
    pub time: Time,
    pub block: u64,
}

/// The fees of the next block, and when higher ones were last in force.
#[derive(Clone, Debug, Default)]
pub struct FeeHistory {
    now: Fees,
    base: Peaks,
    blob: Peaks,
}

/// The past prices that are above all later ones, highest first, with the moment at which each ended.
#[derive(Clone, Debug, Default)]
struct Peaks(VecDeque<(u128, Moment)>);

impl Peaks {
    fn change(&mut self, old: u128, new: u128, at: Moment) {
        if old > new {
            self.0.push_back((old, at));
        }
        while self.0.pop_back_if(|(price, _)| *price <= new).is_some() {}
        if self.0.len() > MAX_PEAKS {
            self.0.pop_front();
        }
    }

    fn last_above(&self, cap: u128) -> Option<Moment> {
        let above = self.0.partition_point(|(price, _)| *price > cap);
        Some(self.0[above.checked_sub(1)?].1)
    }
}

impl FeeHistory {
    pub(crate) fn new(now: Fees) -> Self {
        Self { now, ..Self::default() }
    }

    pub(crate) fn change(&mut self, fees: Fees, at: Moment) {
        self.base.change(self.now.base, fees.base, at);
        self.blob.change(self.now.blob, fees.blob, at);
        self.now = fees;
    }

    /// Since when `first`, the lowest nonce of its sender, has been minable without a break. `None` if
    /// it is not minable now.
    pub fn minable_since(&self, first: &Listed) -> Option<Moment> {
        let blob_fee_cap = first.tx.blob_fee_cap();
        let falls = [
            self.base.last_above(first.tx.fee_cap()),
            blob_fee_cap.and_then(|cap| self.blob.last_above(cap)),
        ];
        (first.pending && self.now.are_met_by(first.tx))
            .then(|| falls.into_iter().flatten().fold(first.first_since, Moment::max))
    }
}

impl Pool {
    /// The fees' past, at the cost of one reference count.
    pub fn fee_history(&self) -> std::sync::Arc<FeeHistory> {
        self.fee_history.clone()
    }

    pub(crate) const fn moment(&self) -> Moment {
        Moment { time: self.now, block: self.head.number }
    }

    /// Notes the moment if another of the sender's transactions has come to be first in line.
    pub(crate) fn note_first_in_line(&mut self, address: Address) {
        let moment = self.moment();
        let sender = sender_mut(&mut self.senders, address);
        let key = Key::new(address, sender.account.nonce);
        let first = self.entries.get(&key).filter(|it| it.is_pending()).map(|it| it.arrival);
        if std::mem::replace(&mut sender.first_in_line, first) != first
            && let Some(entry) = self.entries.get_mut(&key)
        {
            entry.first_since = moment;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peaks_agree_with_a_scan_of_all_past_prices() {
        // Every run of six prices from 0 to 3.
        for run in 0..4u32.pow(6) {
            let prices: Vec<_> = (0..6).map(|place| u128::from(run >> (2 * place) & 3)).collect();
            let at = |block: usize| Moment { time: Time(0), block: block as u64 };
            let mut peaks = Peaks::default();
            for block in 1..prices.len() {
                peaks.change(prices[block - 1], prices[block], at(block));
            }
            for cap in prices[5]..4 {
                let last_above = prices.iter().rposition(|price| *price > cap);
                assert_eq!(peaks.last_above(cap), last_above.map(|block| at(block + 1)));
            }
        }
    }
}
