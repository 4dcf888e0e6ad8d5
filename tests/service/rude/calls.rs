//! Costly calls of every method in the table. The arguments are chosen by their names in the spec, or
//! taken from its examples, so a new method is covered without a word here.

use alloy_primitives::{Address, U160};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::*;

/// What is large on the service under test.
pub(super) struct Targets {
    /// A sender with many large transactions, and one of them. They are queued, and stay so.
    pub(super) sender: Address,
    pub(super) pooled: Raw,
    /// A large transaction of block 1.
    pub(super) mined: Raw,
    /// A filter of whole pending transactions.
    pub(super) filter: Value,
}

pub(super) struct Calls {
    spec: Value,
    targets: Targets,
    addresses: Value,
}

impl Calls {
    pub(super) fn new(targets: Targets) -> Self {
        let addresses = (0..rpc_api::params::MAX_ADDRESSES).map(|it| Address::from(U160::from(it)));
        let spec = include_str!("../../../rpc-spec/openrpc.json").parse().unwrap();
        Self { spec, targets, addresses: json!(addresses.collect::<Vec<_>>()) }
    }

    /// A single call and a batch of each method, several times over with other arguments.
    pub(super) fn messages(&self, rng: &mut Rng) -> Vec<String> {
        // Whoever may mine can grow the chain without bound, which is the method's purpose.
        let methods = rpc_api::methods().filter(|method| method.name != "evm_mine");
        let mut messages = Vec::new();
        for method in methods {
            for _ in 0..if method.cost == rpc_api::Cost::Long { 4 } else { 2 } {
                let call = request(1, method.name, self.arguments(method.name, rng)).to_string();
                let count = rng.choice([2, 40, 1000]).unwrap().min((4 << 20) / call.len());
                messages.push(format!("[{}]", vec![&*call; count].join(",")));
                messages.push(call);
            }
        }
        let dense = format!("[{{\"accessList\":[{}0]}}]", "0,".repeat(1 << 20));
        messages
            .push(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"eth_call","params":{dense}}}"#));
        messages
    }

    fn arguments(&self, method: &str, rng: &mut Rng) -> Vec<Value> {
        let methods = self.spec["methods"].as_array().unwrap();
        let spec = methods.iter().find(|it| it["name"] == method).unwrap();
        let argument = |(index, param): (usize, &Value)| {
            let choices = self.costly(method, param["name"].as_str().unwrap());
            let choice = rng.choice(choices.as_array().unwrap());
            choice.unwrap_or(&spec["examples"][0]["params"][index]["value"]).clone()
        };
        spec["params"].as_array().unwrap().iter().enumerate().map(argument).collect()
    }

    /// The list of costly values for an argument. It is empty for one that is not known.
    fn costly(&self, method: &str, argument: &str) -> Value {
        let (Targets { sender, pooled, mined, filter }, many) = (&self.targets, &self.addresses);
        match (method, argument) {
            ("txpool_subscribe", "filter") => json!([{ "full": true }, { "to": many }]),
            ("eth_subscribe", "kind") => json!(["newPendingTransactions"]),
            (_, "raw") => json!([pooled.bytes]),
            (_, "address") => json!([sender]),
            (_, "hash") => json!([pooled.hash, mined.hash]),
            (_, "nonce") => {
                json!([format!("{:#x}", alloy_consensus::Transaction::nonce(&pooled.signed))])
            }
            (_, "block") => json!(["0x1", "latest"]),
            (_, "index") => json!(["0x0"]),
            (_, "full" | "option") => json!([true]),
            (_, "id") => json!([filter]),
            (_, "count") => json!(["0x400"]),
            (_, "newest") => json!(["latest"]),
            (_, "filter") => json!([{ "fromBlock": "0x0" }, { "address": many }]),
            (_, "query") => json!([{}, { "limit": 10_000 }, { "raw": true }, { "to": many }]),
            (_, "options") => json!([{ "limit": 10_000 }, { "gasLimit": "0x5000" }]),
            // JUMPDEST PUSH0 JUMP, and PUSH3 0x100000 PUSH0 REVERT
            (_, "call") => json!([{ "input": "0x5b5f56" }, { "input": "0x621000005ffd" }]),
            _ => json!([]),
        }
    }
}
