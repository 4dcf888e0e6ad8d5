//! When a chain's forks activate, and so what a header means for the pool.

use alloy_chains::NamedChain;
use alloy_consensus::Header;
use alloy_eips::eip1559::BaseFeeParams;
use alloy_eips::eip7840::BlobParams;
use alloy_genesis::ChainConfig;
use alloy_hardforks::{EthereumChainHardforks, EthereumHardfork, EthereumHardforks};
use alloy_primitives::B256;
use pool_core::{Fees, Fork, Head, Judge, Rules};

/// Keys of a genesis `config` that alloy does not read, and that change no rule for a transaction.
/// Any other may: it is how a rollup or a sidechain names its own forks.
#[rustfmt::skip]
const HARMLESS_KEYS: &[&str] = &[
    "comment", "_comment", "chainName", "networkId", "consensus", "eip150Hash",
    "constantinopleFixBlock", "ibft2", "qbft", "transitions", "discovery", "checkpoint", "zeroBaseFee",
    "withdrawalRequestContractAddress", "consolidationRequestContractAddress",
];

/// Whether this is one of Ethereum's own networks, or has the id of a development chain.
pub fn is_ethereum_or_dev(chain_id: u64) -> bool {
    matches!(chain_id.try_into(), Ok(NamedChain::Dev | NamedChain::AnvilHardhat))
        || Schedule::of_known_chain(chain_id).is_some()
}

/// Whether fees on this chain are paid in ether, as they are taken to be on a development chain.
pub fn pays_in_ether(chain_id: u64) -> bool {
    // The registry leaves out the symbol of some test networks.
    let is_ether = |chain: NamedChain| {
        chain.native_currency_symbol().map_or(chain.is_arbitrum(), |it| it == "ETH")
    };
    is_ethereum_or_dev(chain_id) || chain_id.try_into().is_ok_and(is_ether)
}

/// A chain's forks and blob prices over time.
#[derive(Clone, Debug)]
pub struct Schedule(ChainConfig);

impl Schedule {
    /// The schedule in a genesis file's `config`.
    pub const fn new(config: ChainConfig) -> Self {
        Self(config)
    }

    /// The schedule of mainnet, Sepolia or Hoodi.
    pub fn of_known_chain(chain_id: u64) -> Option<Self> {
        use EthereumHardfork::{
            Amsterdam, Berlin, Bpo1, Bpo2, Cancun, London, Osaka, Prague, Shanghai,
        };
        let forks = match chain_id {
            1 => EthereumChainHardforks::mainnet(),
            11_155_111 => EthereumChainHardforks::sepolia(),
            560_048 => EthereumChainHardforks::hoodi(),
            _ => return None,
        };
        let block = |fork| forks.ethereum_fork_activation(fork).block_number();
        let time = |fork| forks.ethereum_fork_activation(fork).as_timestamp();
        let blob_schedule = [("bpo1", BlobParams::bpo1()), ("bpo2", BlobParams::bpo2())];
        Some(Self(ChainConfig {
            chain_id,
            berlin_block: block(Berlin),
            london_block: block(London),
            shanghai_time: time(Shanghai),
            cancun_time: time(Cancun),
            prague_time: time(Prague),
            osaka_time: time(Osaka),
            amsterdam_time: time(Amsterdam),
            bpo1_time: time(Bpo1),
            bpo2_time: time(Bpo2),
            blob_schedule: blob_schedule.map(|(name, params)| (name.to_owned(), params)).into(),
            ..ChainConfig::default()
        }))
    }

    pub const fn config(&self) -> &ChainConfig {
        &self.0
    }

    /// Whether a block of this time is under rules of Ethereum's that we know.
    pub(crate) fn has_known_rules_at(&self, timestamp: u64) -> bool {
        let config = &self.0;
        let is_harmless =
            |key: &String| HARMLESS_KEYS.iter().any(|it| it.eq_ignore_ascii_case(key));
        config.extra_fields.keys().all(is_harmless)
            && config.parlia.is_none()
            && config.bogota_time.is_none_or(|start| timestamp < start)
    }

    /// When the last of its forks activates.
    pub(crate) fn last_fork_time(&self) -> u64 {
        let c = &self.0;
        let named = [c.shanghai_time, c.cancun_time, c.prague_time, c.osaka_time, c.amsterdam_time];
        let of_blobs = [c.bpo1_time, c.bpo2_time, c.bpo3_time, c.bpo4_time, c.bpo5_time];
        named.into_iter().chain(of_blobs).flatten().max().unwrap_or(0)
    }

    /// The fork in force for a block of this number and time.
    pub fn fork_at(&self, number: u64, timestamp: u64) -> Fork {
        let config = &self.0;
        let newest_first = [
            (Fork::Amsterdam, config.amsterdam_time, timestamp),
            (Fork::Osaka, config.osaka_time, timestamp),
            (Fork::Prague, config.prague_time, timestamp),
            (Fork::Cancun, config.cancun_time, timestamp),
            (Fork::Shanghai, config.shanghai_time, timestamp),
            (Fork::London, config.london_block, number),
            (Fork::Berlin, config.berlin_block, number),
        ];
        let active =
            newest_first.into_iter().find(|(_, start, at)| start.is_some_and(|s| s <= *at));
        active.map_or(Fork::Istanbul, |(fork, ..)| fork)
    }

    /// The blob target, limit and prices for a block of this number and time; `None` before Cancun.
    pub fn blob_params_at(&self, number: u64, timestamp: u64) -> Option<BlobParams> {
        let schedule = self.0.blob_schedule_blob_params();
        let of_fork = match self.fork_at(number, timestamp) {
            Fork::Istanbul | Fork::Berlin | Fork::London | Fork::Shanghai => return None,
            Fork::Cancun => schedule.cancun,
            Fork::Prague => schedule.prague,
            Fork::Osaka | Fork::Amsterdam => schedule.osaka,
        };
        Some(schedule.active_scheduled_params_at_timestamp(timestamp).copied().unwrap_or(of_fork))
    }

    /// The pool's view of the block with this `header` and `hash`, if the schedule is followed.
    pub fn head(&self, header: &Header, hash: B256) -> Head {
        let blob_params = self.blob_params_at(header.number, header.timestamp);
        Head {
            number: header.number,
            hash,
            timestamp: header.timestamp,
            rules: Rules {
                chain_id: self.0.chain_id,
                fork: self.fork_at(header.number, header.timestamp),
                gas_limit: header.gas_limit,
                judge: Judge::Pool,
            },
            fees: Fees {
                base: header.next_block_base_fee(BaseFeeParams::ethereum()).unwrap_or(0).into(),
                blob: blob_params
                    .and_then(|params| header.next_block_blob_fee(params))
                    .unwrap_or(0),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_chains_fork_at_their_published_times() {
        let osaka = [(1, 1_764_798_551), (11_155_111, 1_760_427_360), (560_048, 1_761_677_592)];
        let prague = [(1, 1_746_612_311), (11_155_111, 1_741_159_776), (560_048, 1_742_999_832)];
        for (times, before, after) in
            [(osaka, Fork::Prague, Fork::Osaka), (prague, Fork::Cancun, Fork::Prague)]
        {
            for (chain_id, time) in times {
                let schedule = Schedule::of_known_chain(chain_id).unwrap();
                assert_eq!(schedule.fork_at(u64::MAX, time - 1), before);
                assert_eq!(schedule.fork_at(u64::MAX, time), after);
            }
        }
        for (chain_id, time) in [(11_155_111, 1_791_294_816), (560_048, 1_797_361_944)] {
            let schedule = Schedule::of_known_chain(chain_id).unwrap();
            let forks = [time - 1, time].map(|time| schedule.fork_at(u64::MAX, time));
            assert_eq!(forks, [Fork::Osaka, Fork::Amsterdam]);
        }
        assert!(Schedule::of_known_chain(1337).is_none());
    }

    #[test]
    fn ether_is_told_from_other_coins() {
        assert!(
            [1, 10, 8453, 42_161, 421_614, 560_048, 1337, 31_337].into_iter().all(pays_in_ether)
        );
        assert!(![25, 56, 100, 137, 33_139, 424_242_424].into_iter().any(pays_in_ether));
    }
}
