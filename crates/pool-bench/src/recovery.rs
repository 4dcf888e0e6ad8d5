//! What it costs to recover a sender with either library. That is most of a send's cost.

use std::time::Instant;

use alloy_primitives::{Address, B256, Signature, keccak256};
use k256::ecdsa::{RecoveryId, VerifyingKey};
use pool_core::testing::Wallet;
use rayon::prelude::*;

use crate::error::{Result, check};
use crate::report::{Figure, Report, Unit};

const ROUNDS: usize = 5;

type Recover = fn(&Signature, B256) -> Option<Address>;

const LIBRARIES: [(&str, Recover); 2] =
    [("libsecp256k1", pool_core::recover_signer), ("k256", recover_with_k256)];

/// Recovers `count` signatures in each round, on one core.
pub(crate) fn measure(count: u64) -> Result<Report> {
    let sign = |seed| {
        let wallet = Wallet::seeded(seed);
        let digest = keccak256(wallet.address());
        (wallet.sign_hash(digest), digest, wallet.address())
    };
    let signed: Vec<_> = (0..count).into_par_iter().map(sign).collect();
    let mut report = Report::new(LIBRARIES.map(|(name, _)| name.into()).into());
    for (name, recover) in LIBRARIES.repeat(ROUNDS) {
        let started = Instant::now();
        for (signature, digest, signer) in &signed {
            check!(recover(signature, *digest) == Some(*signer), "{name} did not find {signer}");
        }
        let micros = started.elapsed().as_secs_f64() * 1e6 / count as f64;
        report.record(name, Figure::new("One recovery", Unit::Micros, micros));
    }
    Ok(report)
}

fn recover_with_k256(signature: &Signature, digest: B256) -> Option<Address> {
    let (parity, signature) = (RecoveryId::new(signature.v(), false), signature.to_k256().ok()?);
    let key = VerifyingKey::recover_from_prehash(digest.as_slice(), &signature, parity).ok()?;
    Some(Address::from_public_key(&key))
}
