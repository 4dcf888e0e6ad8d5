//! A mock node's answers. Results are JSON text, so that blocks are not parsed to be sent.

use alloy_eips::{BlockId, BlockNumberOrTag};
use alloy_primitives::{Address, Bytes, TxHash, U64, keccak256};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::chain::{ChainState, MockBlock};
use super::{Faults, Log};

/// A result's JSON, or an error object.
pub(super) type CallResult = Result<String, Value>;

pub(super) fn error(code: i32, message: &str) -> Value {
    json!({ "code": code, "message": message })
}

/// The chain as one node shows it.
pub(super) struct Shown<'a> {
    pub(super) state: &'a ChainState,
    pub(super) faults: &'a Faults,
}

impl Shown<'_> {
    pub(super) fn head(&self) -> &MockBlock {
        &self.state.blocks[self.state.head().number.saturating_sub(self.faults.lag) as usize]
    }

    /// The announcements from `cursor` on, as hashes or whole transactions.
    pub(super) fn announced(&self, cursor: &mut usize, full: bool) -> Vec<Value> {
        let fresh = &self.state.announced[std::mem::replace(cursor, self.state.announced.len())..];
        let pending = fresh.iter().filter_map(|hash| self.state.pending.get(hash));
        pending.map(|tx| if full { tx.clone() } else { tx["hash"].clone() }).collect()
    }

    /// Whether a pending filter or subscription is for whole transactions.
    pub(super) fn wants_full(&self, flag: Option<&Value>) -> Result<bool, Value> {
        match flag {
            Some(_) if self.faults.hashes_only => Err(error(-32602, "too many arguments")),
            flag => Ok(flag == Some(&Value::Bool(true))),
        }
    }

    pub(super) fn answer(&self, method: &str, params: &[Value], log: &mut Log) -> CallResult {
        let head = self.head().id.number;
        let result = match method {
            "eth_chainId" => json!(U64::from(self.state.chain_id)),
            "eth_blockNumber" => json!(U64::from(head)),
            "eth_syncing" => json!(false),
            "eth_gasPrice" => json!("0x77359400"),
            "eth_getBlockByNumber" | "eth_getBlockByHash" => {
                let (id, full) = (param(params, 0)?, param(params, 1)?);
                return Ok(self
                    .block(id)
                    .map_or("null".into(), |block| self.render(block, id, full)));
            }
            "eth_getTransactionCount" | "eth_getBalance" | "eth_getCode" | "eth_getAccountInfo" => {
                let account = self.state.account(param(params, 0)?, self.state_at(params)?);
                let delegation = format!("0xef0100{:x}", Address::repeat_byte(0xde));
                let code = if account.delegated { &delegation } else { "0x" };
                match method {
                    "eth_getTransactionCount" => json!(U64::from(account.nonce)),
                    "eth_getBalance" => json!(account.balance),
                    "eth_getCode" => json!(code),
                    _ => json!({
                        "nonce": U64::from(account.nonce), "balance": account.balance, "code": code,
                    }),
                }
            }
            // Every call reverts with its own input, so that a test can choose the error's text.
            "eth_call" => {
                self.state_at(params)?;
                let input = &param::<Value>(params, 0)?["input"];
                let message = format!("execution reverted: {}", input.as_str().unwrap_or_default());
                return Err(json!({ "code": 3, "message": message, "data": input }));
            }
            "eth_getTransactionByHash" => {
                let hash = param(params, 0)?;
                match self.mined(hash) {
                    Some((block, index)) => return Ok(block.transactions[index].1.clone()),
                    None => json!(self.state.pending.get(&hash)),
                }
            }
            "eth_getTransactionReceipt" => {
                json!(self.mined(param(params, 0)?).map(|(block, index)| receipt(block, index)))
            }
            "eth_getBlockReceipts" => json!(self.block(param(params, 0)?).map(|block| {
                (0..block.transactions.len()).map(|index| receipt(block, index)).collect::<Value>()
            })),
            // Each transaction has one log.
            "eth_getLogs" => {
                let filter: Value = param(params, 0)?;
                let [from, to] = ["fromBlock", "toBlock"].map(|end| {
                    let id = filter.get("blockHash").or(filter.get(end));
                    let id = id.and_then(|id| serde_json::from_value(id.clone()).ok());
                    self.block(id.unwrap_or_default()).map(|block| block.id.number as usize)
                });
                let (from, to) = from.zip(to).ok_or_else(|| error(-32000, "unknown block"))?;
                let blocks = self.state.blocks.get(from..=to).unwrap_or_default().iter();
                blocks
                    .flat_map(|b| {
                        (0..b.transactions.len()).map(|i| receipt(b, i)["logs"][0].take())
                    })
                    .collect()
            }
            "eth_sendRawTransaction" => {
                let raw: Bytes = param(params, 0)?;
                let is_known = !log.known.insert(keccak256(&raw));
                log.received.push(raw.clone());
                match &self.faults.refusal {
                    Some(refusal) => {
                        return Err(error(self.faults.refusal_code.unwrap_or(-32000), refusal));
                    }
                    None if is_known => return Err(error(-32000, "already known")),
                    None => {
                        json!(pool_core::decode(&raw).map_or(keccak256(&raw), |tx| *tx.0.tx_hash()))
                    }
                }
            }
            "txpool_content" => {
                let mut pending = json!({});
                for tx in self.state.pending.values() {
                    let nonce: U64 = param(std::slice::from_ref(&tx["nonce"]), 0)?;
                    pending[tx["from"].as_str().unwrap_or_default()][nonce.to_string()] =
                        tx.clone();
                }
                json!({ "pending": pending, "queued": {} })
            }
            "eth_newPendingTransactionFilter" => {
                log.filters.push((self.state.announced.len(), self.wants_full(params.first())?));
                json!(U64::from(log.filters.len() - 1))
            }
            "eth_getFilterChanges" => {
                let filter = log.filters.get_mut(param::<U64>(params, 0)?.to::<usize>());
                let (cursor, full) = filter.ok_or_else(|| error(-32000, "filter not found"))?;
                json!(self.announced(cursor, *full))
            }
            _ => return Err(error(-32601, "method not found")),
        };
        Ok(result.to_string())
    }

    fn block(&self, id: BlockId) -> Option<&MockBlock> {
        let blocks = &self.state.blocks[..=self.head().id.number as usize];
        match id {
            BlockId::Hash(hash) => {
                blocks.iter().rev().find(|block| block.id.hash == hash.block_hash)
            }
            BlockId::Number(BlockNumberOrTag::Number(number)) => blocks
                .get(number as usize)
                .filter(|_| !(1..self.faults.pruned_below).contains(&number)),
            BlockId::Number(BlockNumberOrTag::Earliest) => blocks.first(),
            BlockId::Number(BlockNumberOrTag::Latest | BlockNumberOrTag::Pending) => blocks.last(),
            BlockId::Number(_) => blocks.get(self.state.finalized? as usize),
        }
    }

    /// The height of the block that the second parameter names, if its state is at hand.
    fn state_at(&self, params: &[Value]) -> Result<u64, Value> {
        if self.faults.lacks_eip1898 && params.get(1).is_some_and(Value::is_object) {
            return Err(error(-32602, "invalid argument 1: cannot unmarshal object"));
        }
        let block = self.block(param::<Option<_>>(params, 1)?.unwrap_or_default());
        let height = block.ok_or_else(|| error(-32000, "header not found"))?.id.number;
        if self.faults.state_depth.is_some_and(|depth| height + depth < self.head().id.number) {
            return Err(error(-32000, "missing trie node"));
        }
        Ok(height)
    }

    fn mined(&self, hash: TxHash) -> Option<(&MockBlock, usize)> {
        let (height, index) = *self.state.mined.get(&hash)?;
        let indexed = self.faults.indexed_from..=self.head().id.number;
        indexed.contains(&height).then(|| (&self.state.blocks[height as usize], index))
    }

    fn render(&self, block: &MockBlock, asked: BlockId, full: bool) -> String {
        let faults = self.faults;
        let is_stripped = full && faults.strips_transactions && block.id != self.head().id;
        let shown =
            block.transactions.iter().filter(|_| !is_stripped && !faults.hides_transactions);
        let mut transactions: Vec<_> = shown
            .map(|(hash, json)| if full { json.clone() } else { format!("\"{hash}\"") })
            .collect();
        let mut header = block.header.clone();
        if faults.foreign_blocks {
            header = header
                .replace("\"mixHash\"", "\"l1BlockHash\"")
                .replace("\"extraData\"", "\"sendRoot\"");
            let deposit =
                json!({ "type": "0x7e", "hash": keccak256(block.id.hash), "from": Address::ZERO });
            transactions.insert(0, if full { &deposit } else { &deposit["hash"] }.to_string());
        }
        if asked.is_latest() {
            let field = |number| format!("\"number\":\"{number:#x}\"");
            let number = block.id.number;
            header = header.replace(&field(number), &field(number + faults.overstates_height));
        }
        format!("{{\"transactions\":[{}],\"uncles\":[],{}", transactions.join(","), &header[1..])
    }
}

fn receipt(block: &MockBlock, index: usize) -> Value {
    let mut receipt = json!({
        "transactionHash": block.transactions[index].0,
        "transactionIndex": U64::from(index),
        "blockHash": block.id.hash,
        "blockNumber": U64::from(block.id.number),
    });
    let mut log = receipt.clone();
    (log["address"], log["topics"], log["data"]) = (json!(Address::ZERO), json!([]), json!("0x"));
    receipt["logs"] = json!([log]);
    receipt["status"] = json!("0x1");
    receipt
}

fn param<T: DeserializeOwned>(params: &[Value], index: usize) -> Result<T, Value> {
    serde_json::from_value(params.get(index).cloned().unwrap_or_default())
        .map_err(|cause| error(-32602, &format!("invalid argument {index}: {cause}")))
}
