//! Blob transactions in their network form.

use std::sync::LazyLock;

use alloy_consensus::TxEip1559;
use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip4844::{Blob, BlobTransactionSidecar};
use pool_core::Sidecar;

use super::{GWEI, Raw, Wallet, sign, with_blobs};

/// One blob with the single proof that nodes want before Osaka.
pub(crate) static BLOB_PROOF: LazyLock<Sidecar> = LazyLock::new(|| {
    let (blobs, settings) = (vec![Blob::repeat_byte(7)], c_kzg::ethereum_kzg_settings(0));
    BlobTransactionSidecar::try_from_blobs_with_settings(blobs, settings).unwrap().into()
});

/// The same blob with the cell proofs that they want from Osaka on.
pub(crate) static CELL_PROOFS: LazyLock<Sidecar> = LazyLock::new(|| {
    let settings = c_kzg::ethereum_kzg_settings(0);
    BLOB_PROOF.clone().try_convert_into_eip7594_with_settings(settings).unwrap()
});

pub(crate) fn sign_with(wallet: &Wallet, plain: TxEip1559, sidecar: &Sidecar) -> Raw {
    let bare = sign(wallet, with_blobs(plain, sidecar.versioned_hashes().collect(), GWEI));
    let whole =
        bare.signed.as_eip4844().unwrap().clone().map(|tx| tx.with_sidecar(sidecar.clone()));
    Raw { bytes: whole.encoded_2718().into(), ..bare }
}
