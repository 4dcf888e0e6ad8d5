//! The settings of the pool's rules.

use std::time::Duration;

use alloy_primitives::{Address, U256};
use clap::Args;
use clap::builder::BoolishValueParser;
use pool_core::{ConfigError, RpcPolicy, Setting};
use state_adapter::{is_ethereum_or_dev, pays_in_ether};

use crate::error::Error;
use crate::values::{duration, ether, item, number, period, size};

#[derive(Args, Debug)]
pub(super) struct PoolSettings {
    /// The lowest tip of a remote transaction
    #[arg(long = "txpool.pricelimit", value_name = "WEI", default_value = "1", value_parser = number::<u128>)]
    price_limit: u128,
    /// How much a replacement must raise both fee cap and tip
    #[arg(long = "txpool.pricebump", value_name = "PERCENT", default_value = "10", value_parser = number::<u64>)]
    price_bump: u64,
    /// The pending transactions that a remote sender keeps when the pool is crowded
    #[arg(long = "txpool.accountslots", value_name = "N", default_value = "16", value_parser = number::<usize>)]
    account_slots: usize,
    /// The pending transactions of all remote senders; with --mirror the default is 200000
    #[arg(long = "txpool.globalslots", value_name = "N", default_value = "5120", default_value_if("mirror", "true", "200000"), value_parser = number::<usize>)]
    global_slots: usize,
    /// The queued transactions of one remote sender
    #[arg(long = "txpool.accountqueue", value_name = "N", default_value = "64", value_parser = number::<usize>)]
    account_queue: usize,
    /// The queued transactions of all remote senders
    #[arg(long = "txpool.globalqueue", value_name = "N", default_value = "1024", value_parser = number::<usize>)]
    global_queue: usize,
    /// How long a remote sender's queue may stand still, and a mirrored transaction may stay
    #[arg(long = "txpool.lifetime", value_name = "DURATION", default_value = "3h", value_parser = duration)]
    lifetime: Duration,
    /// How often the journal is compacted, at the least
    #[arg(long = "txpool.rejournal", value_name = "DURATION", default_value = "1h", value_parser = period)]
    pub(super) rejournal: Duration,
    /// Treat senders that come by RPC as remote, for a public endpoint
    #[arg(long = "txpool.nolocals")]
    no_locals: bool,
    /// Senders that are local however they come
    #[arg(long = "txpool.locals", value_name = "ADDRESS", value_delimiter = ',', value_parser = item::<Address>)]
    locals: Vec<Address>,
    /// The bytes of local transactions past which new ones are refused
    #[arg(long = "txpool.localcap", value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    local_cap: usize,
    /// How long a local sender's queue may wait behind a nonce gap; 0 for ever
    #[arg(long = "txpool.locallifetime", value_name = "DURATION", default_value = "0", value_parser = duration)]
    local_lifetime: Duration,
    /// The bytes of mined transactions that may wait for finality; past that, new ones are refused
    #[arg(long = "txpool.unfinalcap", value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub(super) unfinal_cap: usize,
    /// How many final outcomes to remember of locals, of remotes and of mirrored transactions, and how many events
    #[arg(long = "txpool.history", value_name = "N", default_value = "100000", value_parser = number::<usize>)]
    pub(super) history: usize,
    /// How long blocks may pass over a minable transaction before its account counts as stuck
    #[arg(long = "txpool.stuck-after", value_name = "DURATION", default_value = "1m", value_parser = duration)]
    stuck_after: Duration,
    /// The bytes of pooled blobs past which new ones are refused
    #[arg(long = "blobpool.datacap", value_name = "SIZE", default_value = "2560MiB", value_parser = size)]
    blob_cap: usize,
    /// The most that gas may cost one transaction; 0 for no cap [default: 1 where the coin is ether,
    /// and on development chains; else 0]
    #[arg(long = "rpc.txfeecap", value_name = "ETHER", value_parser = ether)]
    fee_cap: Option<U256>,
    /// Accept transactions without a chain id [default: not on Ethereum's networks and development
    /// chains; elsewhere the node judges]
    #[arg(long = "rpc.allow-unprotected-txs", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_unprotected: Option<bool>,
}

impl PoolSettings {
    pub(super) fn config(&self) -> pool_core::Config {
        pool_core::Config {
            price_limit: self.price_limit,
            price_bump: self.price_bump,
            account_slots: self.account_slots,
            global_slots: self.global_slots,
            account_queue: self.account_queue,
            global_queue: self.global_queue,
            lifetime: self.lifetime,
            no_locals: self.no_locals,
            locals: self.locals.iter().copied().collect(),
            local_cap: self.local_cap,
            local_lifetime: Some(self.local_lifetime).filter(|time| !time.is_zero()),
            blob_cap: self.blob_cap,
            stuck_after: self.stuck_after,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.config().validate().map_err(|ConfigError(setting)| {
            Error::Zero(match setting {
                Setting::PriceBump => "txpool.pricebump",
                Setting::AccountSlots => "txpool.accountslots",
                Setting::GlobalSlots => "txpool.globalslots",
                Setting::AccountQueue => "txpool.accountqueue",
                Setting::GlobalQueue => "txpool.globalqueue",
                Setting::Lifetime => "txpool.lifetime",
                Setting::LocalCap => "txpool.localcap",
                Setting::LocalLifetime => "txpool.locallifetime",
                Setting::BlobCap => "blobpool.datacap",
            })
        })
    }

    /// With Ethereum's defaults.
    pub(super) fn policy(&self) -> RpcPolicy {
        let usual = RpcPolicy::default();
        RpcPolicy {
            fee_cap: self.fee_cap.or(usual.fee_cap).filter(|cap| !cap.is_zero()),
            allow_unprotected: self.allow_unprotected.unwrap_or(usual.allow_unprotected),
        }
    }

    /// With the defaults for the upstreams of chain `id`.
    pub(super) fn policy_on(&self, id: u64) -> RpcPolicy {
        let mut policy = self.policy();
        // One coin may be worth a cent, and less than an ordinary fee.
        if self.fee_cap.is_none() && !pays_in_ether(id) {
            policy.fee_cap = None;
            tracing::warn!(
                "--rpc.txfeecap is off, since the coin of chain {id} is not known to be ether; set \
                 it to cap what one transaction may pay"
            );
        }
        // Some chains' wallets sign no chain id, and the nodes that mind have this check themselves.
        policy.allow_unprotected = self.allow_unprotected.unwrap_or(!is_ethereum_or_dev(id));
        policy
    }
}
