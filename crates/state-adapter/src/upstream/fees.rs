//! What the next block will charge.
//!
//! Ethereum's formulas cost no call, but other chains have their own. So each formula is used only
//! while it predicts this chain's headers, and otherwise a node is asked. Where that would hold up
//! heads, the head's own base fee stands in: on so fast a chain it moves little in one block.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::Header;
use alloy_eips::eip1559::BaseFeeParams;
use alloy_eips::eip4844::BLOB_TX_MIN_BLOB_GASPRICE;
use alloy_eips::eip7840::BlobParams;
use alloy_primitives::{B256, U64, U128};
use pool_core::Fees;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::node::Node;
use super::wire::Call;

/// A formula that has missed must predict this many headers in a row before it is used again.
const HITS_AFTER_A_MISS: u32 = 32;
/// A head waits for a node for a quarter of the time since the last head, within these bounds.
const WAIT: (Duration, Duration) = (Duration::from_millis(40), Duration::from_secs(1));
/// For this long, a node that was too slow or had no answer is not asked for an answer as quick.
const REST: Duration = Duration::from_secs(30);

/// What is known of a chain's fees before any header is seen.
#[derive(Clone, Copy)]
pub(super) struct Formula {
    pub(super) blobs: Option<BlobParams>,
    /// Whether the chain has Ethereum's rules, so that its formulas need no proof.
    pub(super) is_known: bool,
}

/// Tells each head's [`Fees`].
#[derive(Default)]
pub(super) struct NextFees {
    forecast: Forecast,
    last_head_at: Option<Instant>,
    /// When a node last failed to answer, and a wait that would not be enough either.
    too_slow: Option<(Instant, Duration)>,
}

impl NextFees {
    /// The fees of the block after `header`'s, which `nodes` have.
    pub(super) async fn after(
        &mut self,
        header: &Header,
        hash: B256,
        formula: Formula,
        nodes: &[Arc<Node>],
    ) -> Fees {
        let now = Instant::now();
        let since_last = self.last_head_at.replace(now).map_or(Duration::MAX, |at| now - at);
        let wait = (since_last / 4).clamp(WAIT.0, WAIT.1);
        self.forecast.advance(header, hash, formula);
        let is_in_vain = self.too_slow.is_some_and(|(at, limit)| now < at + REST && wait <= limit);
        if self.forecast.needs_answer() && !is_in_vain && !nodes.is_empty() {
            match timeout(wait, ask(nodes, header.number)).await {
                Ok(Some(answer)) => self.forecast.take_answer(answer),
                Ok(None) => self.too_slow = Some((now, Duration::MAX)),
                Err(_) => self.too_slow = Some((now, wait * 2)),
            }
        }
        self.forecast.fees()
    }
}

/// A node's figures for the next block.
#[derive(Clone, Copy)]
struct Answer {
    base: u128,
    blob: Option<u128>,
}

async fn ask(nodes: &[Arc<Node>], number: u64) -> Option<Answer> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct History {
        oldest_block: U64,
        base_fee_per_gas: Vec<U128>,
        base_fee_per_blob_gas: Option<Vec<U128>>,
    }
    for node in nodes.iter().filter(|node| node.throttled_until().is_none()) {
        let call = Call::new("eth_feeHistory", (U64::ONE, U64::from(number), [0; 0]));
        if let Ok(history) = node.get::<History>(call).await
            && history.oldest_block == U64::from(number)
            && let [_, next] = history.base_fee_per_gas[..]
        {
            let blob = history.base_fee_per_blob_gas.and_then(|fees| fees.get(1).copied());
            return Some(Answer { base: next.to(), blob: blob.map(|fee| fee.to()) });
        }
    }
    None
}

/// The formulas' record, and their predictions after the newest header.
#[derive(Default)]
struct Forecast {
    hash: B256,
    base: Record,
    blob: Record,
    own_base: Option<u64>,
    next_base: Option<u64>,
    next_excess: Option<u64>,
    next_blob: Option<u128>,
    /// The header's excess blob gas and blob gas used, which decide the next blob fee.
    blob_gas: Option<(u64, u64)>,
    answered_base: Option<u128>,
    /// A node's last blob fee, and the blob gas that it was for.
    answered_blob: Option<(u128, Option<(u64, u64)>)>,
}

#[derive(Default)]
struct Record {
    hits_owed: u32,
    is_proven: bool,
}

impl Record {
    fn note(&mut self, hit: bool) {
        self.hits_owed = if hit { self.hits_owed.saturating_sub(1) } else { HITS_AFTER_A_MISS };
    }

    const fn is_reliable(&self) -> bool {
        self.is_proven && self.hits_owed == 0
    }
}

impl Forecast {
    fn advance(&mut self, header: &Header, hash: B256, formula: Formula) {
        let previous = std::mem::replace(&mut self.hash, hash);
        if previous == hash {
            return;
        }
        let follows = header.parent_hash == previous;
        let base_is_tested = follows && self.next_base.is_some();
        if base_is_tested {
            self.base.note(self.next_base == header.base_fee_per_gas);
        }
        if follows && self.next_excess.is_some() {
            self.blob.note(self.next_excess == header.excess_blob_gas);
        }
        // The headers that were passed over may have missed.
        self.base.is_proven = formula.is_known || base_is_tested;
        self.blob.is_proven |= formula.is_known;
        self.own_base = header.base_fee_per_gas;
        self.next_base = header.next_block_base_fee(BaseFeeParams::ethereum());
        self.next_excess = formula.blobs.and_then(|it| header.next_block_excess_blob_gas(it));
        self.next_blob = formula.blobs.and_then(|it| header.next_block_blob_fee(it));
        self.blob_gas = header.excess_blob_gas.zip(header.blob_gas_used);
        self.answered_base = None;
    }

    fn take_answer(&mut self, answer: Answer) {
        // A header shows no blob fee, so only a node can prove that formula.
        self.blob.is_proven = answer.blob.is_some() && answer.blob == self.next_blob;
        self.answered_base = Some(answer.base);
        self.answered_blob =
            Some((answer.blob.unwrap_or(BLOB_TX_MIN_BLOB_GASPRICE), self.blob_gas));
    }

    fn needs_answer(&self) -> bool {
        self.base_fee().is_none() || self.blob_fee().is_none()
    }

    fn fees(&self) -> Fees {
        let last_blob = self.answered_blob.map_or(BLOB_TX_MIN_BLOB_GASPRICE, |(fee, _)| fee);
        Fees {
            base: self.base_fee().or(self.own_base.map(u128::from)).unwrap_or(0),
            blob: self.blob_fee().unwrap_or(last_blob),
        }
    }

    fn base_fee(&self) -> Option<u128> {
        let Some(predicted) = self.next_base else { return Some(0) };
        self.answered_base.or(self.base.is_reliable().then_some(predicted.into()))
    }

    fn blob_fee(&self) -> Option<u128> {
        if self.blob_gas.is_none() {
            return Some(0);
        }
        let answered = self.answered_blob.filter(|(_, gas)| *gas == self.blob_gas);
        self.next_blob.filter(|_| self.blob.is_reliable()).or(answered.map(|(fee, _)| fee))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Advances to an empty block, after which Ethereum's base fee falls by an eighth.
    fn advance(forecast: &mut Forecast, base_fee: u64, is_known: bool) -> (u128, bool) {
        let header = Header {
            parent_hash: forecast.hash,
            gas_limit: 30_000_000,
            base_fee_per_gas: Some(base_fee),
            ..Header::default()
        };
        forecast.advance(&header, header.hash_slow(), Formula { blobs: None, is_known });
        (forecast.fees().base, forecast.needs_answer())
    }

    #[test]
    fn a_base_fee_that_stays_at_its_floor_is_not_predicted_to_fall() {
        let mut arbitrum = Forecast::default();
        for _ in 0..3 {
            assert_eq!(advance(&mut arbitrum, 100_000_000, false), (100_000_000, true));
        }
        arbitrum.take_answer(Answer { base: 100_000_007, blob: None });
        assert_eq!(arbitrum.fees(), Fees { base: 100_000_007, blob: 0 });
    }

    #[test]
    fn the_formula_is_used_once_it_has_predicted_and_until_it_misses() {
        let mut forecast = Forecast::default();
        assert_eq!(advance(&mut forecast, 6400, false), (6400, true));
        assert_eq!(advance(&mut forecast, 5600, false), (4900, false));
        assert_eq!(advance(&mut forecast, 8000, false), (8000, true));
        assert_eq!(advance(&mut forecast, 7000, false), (7000, true));
        assert_eq!(advance(&mut Forecast::default(), 6400, true), (5600, false));
    }

    #[test]
    fn a_blob_fee_that_a_node_contradicts_is_the_nodes() {
        let mut gnosis = Forecast::default();
        let header =
            Header { excess_blob_gas: Some(0), blob_gas_used: Some(0), ..Header::default() };
        let formula = Formula { blobs: Some(BlobParams::prague()), is_known: false };
        gnosis.advance(&header, B256::repeat_byte(1), formula);
        assert!(gnosis.needs_answer());
        gnosis.take_answer(Answer { base: 0, blob: Some(1_000_000_000) });
        gnosis.advance(&header, B256::repeat_byte(2), formula);
        assert_eq!((gnosis.fees().blob, gnosis.needs_answer()), (1_000_000_000, false));
    }
}
