//! The rules of an Ethereum transaction pool, as a synchronous state machine.

#![warn(missing_docs)]

mod chain;
mod change;
mod fork;
mod refusal;
#[cfg(feature = "testing")]
pub mod testing;
mod tx;
mod validate;

pub use chain::{Account, Fees, Head, HeadUpdate, Mined, Rules};
pub use change::{Change, Changes, Origin, Reason, Saved, State, Step};
pub use fork::{Fork, ForkRules, SidecarVersion};
pub use refusal::{Bid, Limit, Refusal};
pub use tx::{
    Key, MAX_BLOB_TX_SIZE, MAX_TX_SIZE, Sidecar, Signed, Tx, Wei, decode, recover_authorities,
    recover_signer,
};
pub use validate::{RpcPolicy, check_commitments};
