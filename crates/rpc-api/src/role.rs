//! What a caller is trusted with.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sends, and reads the chain and what it can name by hash. It learns of no pooled transaction
    /// that it did not bring, and no upstream's name.
    Wallet,
    /// Also lists, searches and streams the pool.
    Reader,
    /// Also calls the `admin_` methods.
    Operator,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
