//! What an export holds, whether it is made of a running service or of a data folder.

use std::sync::Arc;

use alloy_primitives::TxHash;
use pool_core::{Payment, State, Tx};

use crate::history::{Class, Outcome};

/// One line of an export.
pub enum Exported {
    /// A pooled transaction, and its bytes with any blobs.
    Pooled(Arc<Tx>, Vec<u8>),
    Version(Box<Version>),
}

/// A version of a named payment, or its cancellation, that has left the pool.
#[derive(Clone, Debug)]
pub struct Version {
    pub hash: TxHash,
    pub nonce: u64,
    pub payment: Payment,
    pub cancels: bool,
    pub replaced_by: Option<TxHash>,
    /// The block in which its nonce was used, and by which transaction, once that is final.
    pub winner: Option<(u64, TxHash)>,
}

impl Version {
    pub(crate) fn of(outcome: &Outcome) -> Option<Self> {
        let payment = outcome.label.payment.as_deref().filter(|_| outcome.class == Class::Local)?;
        let winner = outcome.is_mined().then_some(outcome.hash).or(outcome.timeline.nonce_used_by);
        Some(Self {
            hash: outcome.hash,
            nonce: outcome.key.nonce,
            payment: payment.clone(),
            cancels: outcome.label.cancels,
            replaced_by: if let State::Replaced(by) = outcome.state { Some(by) } else { None },
            winner: outcome.used_at.zip(winner).filter(|_| outcome.has_final_event),
        })
    }
}
