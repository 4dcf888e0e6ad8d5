//! What blob transactions cost in memory, and what verifying them costs a wallet that sends plain ones.

use std::cell::Cell;
use std::time::Duration;

use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip4844::{Blob, BlobTransactionSidecar};
use itertools::Itertools;
use pool_core::testing::{GWEI, Wallet, transfer, with_blobs};
use test_support::MockNode;

use super::{Scenario, send_all};
use crate::corpus::{Entry, Lane};
use crate::error::{Error, Result};
use crate::process::Usage;
use crate::report::{Figure, Unit, percentile};
use crate::rows::sends::{Parcel, checked_times, drain};

const TRANSACTIONS: usize = 500;
const CONNECTIONS: usize = 4;
const PAUSE: Duration = Duration::from_millis(5);

impl Scenario {
    pub(super) async fn blobs(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let (blob, settings) = (vec![Blob::repeat_byte(7)], c_kzg::ethereum_kzg_settings(0));
        let sidecar = BlobTransactionSidecar::try_from_blobs_with_settings(blob, settings);
        let sidecar = sidecar.map_err(|error| Error::Wrong(error.to_string()))?;
        let sign = |wallet: &Wallet| {
            let signed =
                wallet.sign(with_blobs(transfer(0), sidecar.versioned_hashes().collect(), GWEI));
            let whole =
                signed.as_eip4844().map(|tx| tx.clone().map(|tx| tx.with_sidecar(sidecar.clone())));
            Entry {
                raw: whole.expect("a blob transaction").encoded_2718(),
                ..Entry::new(wallet, &signed)
            }
        };
        let entries =
            self.corpus.wallets(Lane::Fill).iter().take(TRANSACTIONS + 1).map(sign).collect_vec();
        let nodes = [MockNode::start(&self.corpus.mock_chain()).await];
        let server = self.start_behind(&nodes).await?;
        let process = server.process().ok_or(Error::Interrupted)?;

        // The first loads the KZG set-up.
        send_all(&server.endpoint, &entries[..1]).await?;
        let before = process.settled_bytes().await?;
        let (queue, sending) = ([Parcel::pack(&entries[1..], 1)], Cell::new(true));
        let mut connections = server.endpoint.connect_many(CONNECTIONS).await?;
        let blobs = async {
            let sent = Usage::of(Some(process), drain(&queue, &mut connections)).await;
            sending.set(false);
            sent
        };
        let (plain, mut wallet) =
            (Parcel::pack(&self.corpus.sign(Lane::Wallet), 1), server.endpoint.connect().await?);
        let plain = async {
            let mut times = Vec::new();
            for parcel in &plain {
                times.push(parcel.send(&mut wallet).await?.checked()?);
                tokio::time::sleep(PAUSE).await;
                if !sending.get() {
                    break;
                }
            }
            Ok(times)
        };
        let ((answers, usage), mut times) = tokio::try_join!(blobs, plain)?;
        checked_times(&answers)?;

        let grown = process.settled_bytes().await? as f64 - before as f64;
        record(Figure::rate("Blob transactions", answers.len(), &usage));
        record(Figure::new(format!("Memory added by {}", answers.len()), Unit::Bytes, grown));
        for p in [50, 99] {
            record(Figure::time(
                format!("A plain send meanwhile: p{p}"),
                percentile(&mut times, p),
            ));
        }
        server.kill().await
    }
}
