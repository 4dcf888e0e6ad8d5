//! Steady traffic for a long time. Each second brings sends, some replacements, and a block of the
//! sends of ten seconds before. Memory and disk should level off once the history is full.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use itertools::Itertools;
use pool_core::testing::priced;
use test_support::MockNode;

use super::{Scenario, send_all};
use crate::corpus::{Entry, Lane};
use crate::error::{Error, Result, cannot};
use crate::report::{Figure, Unit};

const SENDS_A_SECOND: usize = 400;
const REPLACED_EVERY: usize = 10;
const POOLED_SECONDS: usize = 10;
const FINAL_DEPTH: u64 = 32;

impl Scenario {
    pub(super) async fn soak(&self, mut record: impl FnMut(Figure)) -> Result<()> {
        let (chain, wallets) = (self.corpus.mock_chain(), self.corpus.wallets(Lane::Fill));
        chain.finalize(0);
        let nodes = [MockNode::start(&chain).await];
        let server = self.start_behind(&nodes).await?;
        let process = server.process().ok_or(Error::Interrupted)?;
        let mut turns = (0..).cartesian_product(&wallets);
        let (mut pooled, mut ticks) =
            (VecDeque::new(), tokio::time::interval(Duration::from_secs(1)));
        for second in 1..=self.minutes * 60 {
            ticks.tick().await;
            let (mut sends, mut block) = (Vec::new(), Vec::new());
            for (index, (nonce, wallet)) in turns.by_ref().take(SENDS_A_SECOND).enumerate() {
                let prices = if index % REPLACED_EVERY == 0 { &[100, 120][..] } else { &[100] };
                let mut versions =
                    prices.iter().map(|percent| wallet.sign(priced(nonce, *percent))).collect_vec();
                sends.extend(versions.iter().map(|signed| Entry::new(wallet, signed)));
                block.extend(versions.pop());
            }
            send_all(&server.endpoint, &sends).await?;
            pooled.push_back(block);
            if pooled.len() > POOLED_SECONDS {
                let head = chain.mine(&pooled.pop_front().unwrap_or_default());
                chain.finalize(head.number.saturating_sub(FINAL_DEPTH));
                nodes[0].take_received();
            }
            if second % 60 == 0 {
                let disk =
                    disk_use(server.folder.path()).map_err(cannot("measure the data folder"))?;
                for (what, bytes) in [("memory", process.resident_bytes()?), ("disk", disk)] {
                    record(Figure::new(
                        format!("Minute {}: {what}", second / 60),
                        Unit::Bytes,
                        bytes as f64,
                    ));
                }
            }
        }
        server.kill().await
    }
}

fn disk_use(path: &Path) -> io::Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.blocks() * 512);
    }
    fs::read_dir(path)?.map(|entry| disk_use(&entry?.path())).sum()
}
