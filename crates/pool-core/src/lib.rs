//! The rules of an Ethereum transaction pool, as a synchronous state machine.
//!
//! The caller brings the time and the accounts; each operation answers with the [`Changes`] that it
//! made. There is no I/O, no clock and no lock here.
//!
//! # Words
//!
//! - The pool holds at most one transaction for each [`Key`]: a sender and a nonce.
//! - A sender's **run** is its gapless nonces, from the account's own, that the balance covers in
//!   sum. The run is **pending** and the rest is **queued**.
//! - A transaction is **minable** if it and the run before it meet the next block's [`Fees`].
//! - A **local** sender came by RPC. Its transactions are never dropped to make room; new ones
//!   are refused instead. Every other sender is **remote**, and lives under geth's limits.
//!
//! # Example
//!
//! ```
//! use alloy_primitives::U256;
//! use pool_core::testing::{ETHER, Wallet, genesis_head, transfer};
//! use pool_core::{Account, Config, Origin, Pool, Reason, State, Time};
//!
//! let mut pool = Pool::new(Config::default(), genesis_head());
//! let wallet = Wallet::seeded(1);
//! let account = Account { balance: U256::from(ETHER), ..Account::default() };
//!
//! let changes = pool.add(wallet.tx(transfer(1)), Origin::Rpc, account, Time(0))?;
//! assert_eq!(changes[0].state, State::Queued(Reason::NonceGap));
//!
//! pool.add(wallet.tx(transfer(0)), Origin::Rpc, account, Time(1))?;
//! assert_eq!(pool.best().map(|tx| tx.nonce()).collect::<Vec<_>>(), [0, 1]);
//! # Ok::<(), pool_core::Refusal>(())
//! ```

#![warn(missing_docs)]

mod admit;
mod best;
mod chain;
mod change;
mod config;
mod decode;
mod diagnose;
mod evict;
mod fields;
mod fork;
mod head;
mod index;
#[cfg(feature = "testing")]
mod invariants;
mod key;
mod pool;
mod read;
mod refusal;
mod reserve;
mod sender;
mod share;
mod terms;
#[cfg(feature = "testing")]
pub mod testing;
mod tx;
mod validate;
mod waiting;

pub use best::Best;
pub use chain::{Account, Fees, Head, HeadUpdate, Judge, Mined, Rules};
pub use change::{Change, Changes, Origin, Reason, Saved, State, Step, Via};
pub use config::{Config, ConfigError, Setting, Time};
pub use decode::{Sidecar, Signed, decode, recover_authorities, recover_signer};
pub use diagnose::{Obstacle, SenderView};
pub use fork::{Fork, ForkRules, SidecarVersion};
pub use key::Key;
pub use pool::Pool;
pub use read::{Listed, Page, Query, Snapshot, Totals};
pub use refusal::{Bid, Limit, Overdraft, Refusal};
pub use share::Trial;
pub use terms::{Label, Payment, Reference, Terms, content_digest};
pub use tx::{MAX_BLOB_TX_SIZE, MAX_TX_SIZE, Tx, Wei};
pub use validate::{RpcPolicy, check_commitments};
pub use waiting::{FeeHistory, Moment};
