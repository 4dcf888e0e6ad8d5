//! Sends with terms: a reference, a nonce that must be free, and bumps to hold back.
//!
//! [`rules`] decides, under the lock and in the same step that takes the nonce. [`request`] does the work
//! around that, and [`transfer`] carries payments out of one service and into another. When bumps are
//! released is decided in [`crate::bumps`].

pub(crate) mod request;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;
