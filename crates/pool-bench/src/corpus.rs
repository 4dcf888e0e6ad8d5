//! The transactions that are sent: a function of the flags alone, so every server gets the same.
//!
//! Each row draws on a lane with senders of its own. Rows can therefore be chosen freely, and run
//! one after another against one endpoint, without meeting each other's nonces.

use std::num::NonZeroUsize;

use alloy_consensus::{Transaction, TxEip1559, TxEip2930, TxLegacy};
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{Address, B256, TxHash, U256, keccak256};
use fastrand::Rng;
use itertools::Itertools;
use pool_core::testing::{CHAIN_ID, ETHER, GWEI, Wallet};
use pool_core::{Account, Signed};
use rayon::prelude::*;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;
use test_support::MockChain;

/// Quantiles of a transaction's size in bytes. The median, 90th and 99th are mainnet's; the
/// others are chosen to give its mean of 818.
const SIZE_QUANTILES: [(f64, f64); 7] = [
    (0.0, 110.0),
    (0.25, 116.0),
    (0.5, 180.0),
    (0.75, 420.0),
    (0.9, 1_176.0),
    (0.99, 8_856.0),
    (1.0, 48_000.0),
];

pub(crate) const FUNDS: u128 = 1_000_000 * ETHER;

/// About the size of a signed transaction with no data.
const ENVELOPE_SIZE: usize = 116;

/// How many versions of each nonce a storm of replacements sends.
const VERSIONS: usize = 10;

/// How often a whole-pool read is timed, each time after a write.
pub(crate) const WHOLE_READS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Shape {
    /// Mainnet's sizes and its mix of types 0, 1 and 2: 50,000 from 5,000 senders
    Mainnet,
    /// 5,000 nonces of one sender
    OneSender,
    /// 50,000 senders with one nonce each
    OneEach,
    /// 1,000 transactions of 100 KB from 100 senders
    Large,
    /// Each nonce is sent ten times, at a higher price each time
    Replacements,
    /// Each outbids all before it. For a server whose pool is limited, to 1,000 or more, and
    /// treats senders as remote
    Rising,
}

/// The senders of one row, or of a few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumIter)]
pub(crate) enum Lane {
    /// Sent in batches; it is the pool that the reads see.
    Fill,
    Singles,
    Wallet,
    BeforeContent,
    BeforeInspect,
    Dashboard,
    Hashes,
    Full,
    /// Only asked about, so they keep their funds.
    Balances,
    /// Each leaves a gap. They are one page of `txpool_stuck`.
    Stuck,
    /// They sign as they go, since how much they send depends on the server's speed.
    Payments,
}

/// What is sent. A genesis funds only the corpus of the same flags.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Corpus")]
pub(crate) struct Corpus {
    /// What fills the pool
    #[arg(long, value_enum, default_value_t = Shape::Mainnet)]
    pub(crate) shape: Shape,
    /// Decides keys, sizes and prices
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// How many transactions fill the pool [default: the shape's]
    #[arg(long, value_name = "N")]
    transactions: Option<NonZeroUsize>,
    /// How many senders they have, unless the shape fixes that [default: a tenth as many]
    #[arg(long, value_name = "N")]
    senders: Option<NonZeroUsize>,
    /// How many requests a latency is taken from
    #[arg(long, value_name = "N", default_value = "1000")]
    pub(crate) samples: NonZeroUsize,
    /// How many transactions each subscriber is told of
    #[arg(long, value_name = "N", default_value = "5000")]
    announcements: NonZeroUsize,
}

/// A signed transaction, and what a server must say about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) raw: Vec<u8>,
    pub(crate) hash: TxHash,
    pub(crate) sender: Address,
    pub(crate) nonce: u64,
    pub(crate) input_len: usize,
}

impl Entry {
    pub(crate) fn new(wallet: &Wallet, signed: &Signed) -> Self {
        Self {
            raw: signed.encoded_2718(),
            hash: *signed.tx_hash(),
            sender: wallet.address(),
            nonce: signed.nonce(),
            input_len: signed.input().len(),
        }
    }

    pub(crate) fn signed(&self) -> Signed {
        pool_core::decode(&self.raw).expect("our own encoding").0
    }
}

struct Layout {
    shape: Shape,
    transactions: usize,
    senders: usize,
}

impl Corpus {
    /// Signs a lane on all cores. Senders take turns, each in the order of its nonces.
    pub(crate) fn sign(&self, lane: Lane) -> Vec<Entry> {
        let Layout { shape, transactions, senders } = self.layout(lane);
        let wallets = self.wallets(lane);
        let entry = |position| {
            let wallet = &wallets[position % senders];
            let entropy = self.derive(b"transaction", lane, position);
            let mut rng = Rng::with_seed(U256::from_be_bytes(entropy.0).wrapping_to());
            // The second lane to fill a pool has to outbid the first.
            let rank = position + if lane == Lane::Singles { transactions } else { 0 };
            let tx = draft(shape, position / senders, rank, &mut rng);
            let signed = sign_as_any_type(wallet, tx, &mut rng);
            Entry::new(wallet, &signed)
        };
        (0..transactions).into_par_iter().map(entry).collect()
    }

    /// A genesis in geth's format, with every fork through Osaka, that funds all lanes.
    pub(crate) fn genesis(&self) -> Value {
        let funds = json!({ "balance": U256::from(FUNDS) });
        let alloc: Map<_, _> = Lane::iter()
            .flat_map(|lane| self.wallets(lane))
            .map(|wallet| (wallet.address().to_string(), funds.clone()))
            .collect();
        json!({
            "config": {
                "chainId": CHAIN_ID,
                "homesteadBlock": 0, "eip150Block": 0, "eip155Block": 0, "eip158Block": 0,
                "byzantiumBlock": 0, "constantinopleBlock": 0, "petersburgBlock": 0,
                "istanbulBlock": 0, "berlinBlock": 0, "londonBlock": 0, "mergeNetsplitBlock": 0,
                "terminalTotalDifficulty": 0,
                "shanghaiTime": 0, "cancunTime": 0, "pragueTime": 0, "osakaTime": 0,
                "blobSchedule": {
                    "cancun": { "target": 3, "max": 6, "baseFeeUpdateFraction": 3_338_477 },
                    "prague": { "target": 6, "max": 9, "baseFeeUpdateFraction": 5_007_716 },
                },
            },
            "difficulty": "0x0",
            "gasLimit": U256::from(60_000_000),
            "baseFeePerGas": U256::from(GWEI),
            "alloc": alloc,
        })
    }

    /// A chain that funds all lanes.
    pub(crate) fn mock_chain(&self) -> MockChain {
        let chain = MockChain::new(CHAIN_ID);
        let funded = Account { balance: U256::from(FUNDS), ..Account::default() };
        let wallets = Lane::iter().flat_map(|lane| self.wallets(lane));
        wallets.for_each(|wallet| chain.set_account(wallet.address(), funded));
        chain
    }

    fn layout(&self, lane: Lane) -> Layout {
        let plain = |transactions, senders| Layout { shape: Shape::Mainnet, transactions, senders };
        let (samples, announcements) = (self.samples.get(), self.announcements.get());
        match lane {
            Lane::Fill | Lane::Singles => self.shaped_layout(),
            Lane::Wallet => plain(samples, 1),
            Lane::BeforeContent | Lane::BeforeInspect => plain(WHOLE_READS, WHOLE_READS),
            Lane::Dashboard => plain(samples, samples),
            Lane::Stuck => plain(0, 100),
            Lane::Payments => plain(0, samples),
            Lane::Balances => plain(0, 2 * samples),
            Lane::Hashes | Lane::Full => plain(announcements, announcements.div_ceil(10)),
        }
    }

    fn shaped_layout(&self) -> Layout {
        let usual = match self.shape {
            Shape::OneSender => 5_000,
            Shape::Large => 1_000,
            _ => 50_000,
        };
        let transactions = self.transactions.map_or(usual, NonZeroUsize::get);
        let senders = match self.shape {
            Shape::OneSender => 1,
            Shape::OneEach | Shape::Rising => transactions,
            _ => self.senders.map_or(transactions.div_ceil(10), NonZeroUsize::get),
        };
        Layout { shape: self.shape, transactions, senders }
    }

    pub(crate) fn wallets(&self, lane: Lane) -> Vec<Wallet> {
        let wallet = |index| Wallet::from_key(self.derive(b"key", lane, index));
        (0..self.layout(lane).senders).into_par_iter().map(wallet).collect()
    }

    fn derive(&self, purpose: &[u8], lane: Lane, index: usize) -> B256 {
        let numbers = [self.seed, lane as u64, index as u64].map(u64::to_be_bytes);
        keccak256([purpose, numbers.as_flattened()].concat())
    }
}

/// The entries that remain once later ones have replaced earlier ones.
pub(crate) fn survivors(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    entries.iter().rev().unique_by(|entry| (entry.sender, entry.nonce))
}

/// What a sender sends on its `turn`, as the `rank`th transaction of all.
fn draft(shape: Shape, turn: usize, rank: usize, rng: &mut Rng) -> TxEip1559 {
    let (nonce, fee_cap, tip) = match shape {
        Shape::Replacements => {
            // An eighth more clears the usual bump of a tenth.
            let price = (0..turn % VERSIONS).fold(2 * GWEI, |price, _| price + price / 8);
            (turn / VERSIONS, price, price)
        }
        Shape::Rising => {
            let price = 2 * GWEI + rank as u128 * 10_000;
            (turn, price, price)
        }
        _ => (turn, rng.u128(3 * GWEI..20 * GWEI), rng.u128(GWEI / 10..2 * GWEI)),
    };
    let size = if shape == Shape::Large { 100_000 } else { size_at(rng.f64()) };
    // As in ABI words, the leading bytes of each 32 are zero.
    let input: Vec<u8> = (0..size.saturating_sub(ENVELOPE_SIZE))
        .map(|at| if at % 32 < 16 { 0 } else { rng.u8(..) })
        .collect();
    TxEip1559 {
        chain_id: CHAIN_ID,
        nonce: nonce as u64,
        // Covers EIP-7623's floor for any data.
        gas_limit: 21_000 + 40 * input.len() as u64,
        max_fee_per_gas: fee_cap,
        max_priority_fee_per_gas: tip,
        to: Address::from(std::array::from_fn(|_| rng.u8(..))).into(),
        value: U256::from(rng.u64(..1 << 48)),
        input: input.into(),
        ..TxEip1559::default()
    }
}

/// Interpolates geometrically, since sizes have a long tail.
fn size_at(quantile: f64) -> usize {
    let mut spans = SIZE_QUANTILES.into_iter().tuple_windows();
    let ((from, small), (to, large)) =
        spans.find(|(_, (to, _))| quantile <= *to).expect("a quantile of at most 1");
    (small * (large / small).powf((quantile - from) / (to - from))) as usize
}

/// 84% are of type 2, as on mainnet, and nearly all others are legacy.
fn sign_as_any_type(wallet: &Wallet, tx: TxEip1559, rng: &mut Rng) -> Signed {
    let percentile = rng.u8(..100);
    if percentile < 84 {
        return wallet.sign(tx);
    }
    let TxEip1559 { chain_id, nonce, gas_limit, to, value, access_list, input, .. } = tx;
    let gas_price = tx.max_fee_per_gas;
    if percentile < 99 {
        let chain_id = Some(chain_id);
        wallet.sign(TxLegacy { chain_id, nonce, gas_price, gas_limit, to, value, input })
    } else {
        let tx = TxEip2930 { chain_id, nonce, gas_price, gas_limit, to, value, access_list, input };
        wallet.sign(tx)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use pool_core::Tx;

    use super::*;

    pub(crate) fn corpus(shape: Shape, transactions: usize) -> Corpus {
        Corpus {
            shape,
            seed: 1,
            transactions: NonZeroUsize::new(transactions),
            senders: None,
            samples: NonZeroUsize::MIN,
            announcements: NonZeroUsize::MIN,
        }
    }

    fn recovered(entry: &Entry) -> Tx {
        Tx::recover(pool_core::decode(&entry.raw).unwrap().0).unwrap()
    }

    #[test]
    fn sizes_have_mainnets_median_and_mean() {
        let sizes = (0..10_000).map(|step| size_at((f64::from(step) + 0.5) / 10_000.0));
        assert_eq!(size_at(0.5), 180);
        assert!((810..826).contains(&(sizes.sum::<usize>() / 10_000)));
    }

    #[test]
    fn the_seed_decides_the_corpus() {
        let first = corpus(Shape::Mainnet, 20);
        let second = Corpus { seed: 2, ..first.clone() };
        assert_eq!(first.sign(Lane::Fill), first.sign(Lane::Fill));
        assert_ne!(first.sign(Lane::Fill)[0].sender, second.sign(Lane::Fill)[0].sender);
    }

    #[test]
    fn every_lane_is_funded_and_has_senders_of_its_own() {
        let corpus = corpus(Shape::Mainnet, 30);
        let genesis = corpus.genesis();
        let entries = Lane::iter().flat_map(|lane| corpus.sign(lane)).collect_vec();
        assert_eq!(survivors(&entries).count(), entries.len());
        for entry in &entries {
            let tx = recovered(entry);
            assert_eq!((tx.hash(), tx.sender()), (entry.hash, entry.sender));
            assert!(genesis["alloc"][entry.sender.to_string()].is_object());
        }
    }

    #[test]
    fn each_replacement_clears_the_price_bump() {
        let entries = corpus(Shape::Replacements, VERSIONS).sign(Lane::Fill);
        assert_eq!(survivors(&entries).collect_vec(), [&entries[VERSIONS - 1]]);
        for (old, new) in entries.iter().map(recovered).tuple_windows() {
            assert!(new.tip() * 10 >= old.tip() * 11 && new.fee_cap() * 10 >= old.fee_cap() * 11);
        }
    }

    #[test]
    fn rising_prices_rise_across_both_filling_lanes() {
        let corpus = corpus(Shape::Rising, 10);
        let entries = [Lane::Fill, Lane::Singles].map(|lane| corpus.sign(lane)).concat();
        assert!(entries.iter().map(|entry| recovered(entry).tip()).is_sorted_by(|a, b| a < b));
    }
}
