//! Blocks of public chains, as their nodes gave them, behind a node that has nothing else.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use alloy_consensus::Transaction;
use alloy_primitives::{B256, U64, U128, U256};
use pool_core::Signed;
use serde_json::{Value, json};

use crate::harness::*;

/// A chain whose head is the parent of a recorded block, and then that block.
struct Replay {
    block: Value,
    /// The block again, under its parent's number and hash and without transactions.
    parent: Value,
    is_mined: AtomicBool,
}

impl Replay {
    fn new(block: Value) -> Self {
        let mut parent = block.clone();
        parent["number"] = json!(U64::from(quantity(&block["number"]) - 1));
        parent["hash"] = block["parentHash"].clone();
        (parent["parentHash"], parent["transactions"]) = (json!(B256::ZERO), json!([]));
        Self { block, parent, is_mined: AtomicBool::new(false) }
    }

    fn transactions(&self) -> &[Value] {
        self.block["transactions"].as_array().unwrap()
    }

    /// The block that a parameter names.
    fn named(&self, name: &Value) -> Option<&Value> {
        let name = name.get("blockHash").unwrap_or(name);
        let shown = [&self.parent, &self.block]
            .into_iter()
            .take(1 + usize::from(self.is_mined.load(SeqCst)));
        let is_newest = name == "latest" || name == "pending";
        shown.filter(|block| is_newest || block["number"] == *name || block["hash"] == *name).last()
    }

    fn answer(&self, method: &str, params: &[Value]) -> Option<Value> {
        Some(match method {
            "eth_getBlockByNumber" | "eth_getBlockByHash" => {
                let mut block = json!(self.named(&params[0]));
                if let Some(Value::Array(listed)) =
                    block.get_mut("transactions").filter(|_| params[1] == false)
                {
                    listed.iter_mut().for_each(|tx| *tx = tx["hash"].take());
                }
                block
            }
            "eth_getTransactionCount" => {
                let own = self.transactions().iter().filter(|tx| tx["from"] == params[0]);
                let nonces = own.filter_map(|tx| tx.get("nonce")).map(quantity);
                let is_after = self.named(&params[1])? == &self.block;
                let next = if is_after { nonces.max().map(|last| last + 1) } else { nonces.min() };
                json!(U64::from(next.unwrap_or(0)))
            }
            "eth_getBalance" => json!(U128::MAX),
            "eth_getCode" => json!("0x"),
            "eth_getTransactionReceipt" => {
                let is_listed = self.transactions().iter().any(|tx| tx["hash"] == params[0]);
                json!((is_listed && self.is_mined.load(SeqCst)).then(|| json!({
                    "transactionHash": params[0], "status": "0x1",
                    "blockNumber": self.block["number"], "blockHash": self.block["hash"],
                })))
            }
            _ => return None,
        })
    }
}

/// A transaction as its user sent it. `None` for a system's, and for one without its sidecar.
fn as_sent(tx: &Value) -> Option<Raw> {
    let mut tx = tx.clone();
    // Before Nitro, Arbitrum's nodes gave a user's legacy transaction a type of their own.
    if tx["type"] == "0x78" {
        tx["type"] = json!("0x0");
    }
    let is_signed = serde_json::from_value::<U256>(tx["r"].clone()).is_ok_and(|r| r > U256::ONE);
    let signed = is_signed.then(|| serde_json::from_value::<Signed>(tx).unwrap())?;
    signed.blob_versioned_hashes().is_none().then(|| signed.into())
}

/// Returns how many transactions were sent and mined.
async fn replay(chain_id: u64, path: &Path) -> usize {
    let replay = Arc::new(Replay::new(fs::read_to_string(path).unwrap().parse().unwrap()));
    let node = MockNode::start(&MockChain::new(chain_id)).await;
    node.set(|faults| faults.lacks = vec!["eth_getAccountInfo", "eth_getBlockReceipts"]);
    let script = replay.clone();
    node.intercept(move |method, params| script.answer(method, params));
    let raws: Vec<_> = replay.transactions().iter().filter_map(as_sent).collect();
    let daemon = Daemon::start(&["--upstream", node.http_url().as_str()]).await;
    daemon.ready().await;
    let mut heads = daemon.socket().await;
    heads.call("eth_subscribe", json!(["newHeads"])).await;

    for raw in &raws {
        assert_eq!(daemon.try_send(raw).await, Ok(json!(raw.hash)), "{}", path.display());
    }
    replay.is_mined.store(true, SeqCst);
    let notice = heads.notices(1).await.remove(0);
    let header = notice.as_object().unwrap();
    assert!(header.iter().all(|(name, value)| replay.block[name] == *value), "{notice}");
    assert!(header.len() + 5 >= replay.block.as_object().unwrap().len(), "{notice}");
    for raw in &raws {
        daemon.reaches(raw, "mined").await;
        assert_eq!(daemon.status(raw.hash).await["blockNumber"], replay.block["number"]);
    }
    assert_eq!(daemon.call("eth_blockNumber", [(); 0]).await, replay.block["number"]);
    assert_eq!((daemon.counts().await, daemon.is_ready().await), ((0, 0), true));
    let said = daemon.stop().await.log().matches("followed by their links").count();
    assert_eq!(said, 1, "the made-up parent never verifies");
    raws.len()
}

#[tokio::test]
async fn each_is_followed_and_its_users_transactions_are_accepted_and_mined() {
    let mut mined = BTreeMap::new();
    for folder in fs::read_dir(crate::vectors().join("recorded-blocks")).unwrap().flatten() {
        let name = folder.file_name().into_string().unwrap();
        let Some(chain_id) = name.split('-').next().and_then(|id| id.parse().ok()) else {
            continue;
        };
        for file in fs::read_dir(folder.path()).unwrap() {
            let path = file.unwrap().path();
            mined.insert(path.clone(), replay(chain_id, &path).await);
        }
    }
    assert_eq!((mined.len(), mined.values().sum()), (17, 216), "{mined:#?}");
}
