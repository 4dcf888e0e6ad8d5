//! A chain, its nodes, and a source that follows them.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::Bytes;
use pool_core::testing::{CHAIN_ID, Wallet, transfer};
use serde_json::{Value, json};
use state_adapter::upstream::{Endpoint, Role, UpstreamConfig, Upstreams};
use state_adapter::{Answer, ChainSource};
pub(crate) use test_support::{MockChain, MockNode};
use url::Url;

pub(crate) async fn chain_and_node() -> (MockChain, MockNode) {
    let chain = MockChain::new(CHAIN_ID);
    let node = MockNode::start(&chain).await;
    (chain, node)
}

/// A source whose upstreams have all shown their tips.
pub(crate) async fn source(urls: &[Url]) -> Arc<Upstreams> {
    let endpoints = urls.iter().map(|url| Endpoint::new(url.clone(), Role::Full)).collect();
    let config = UpstreamConfig { endpoints, ..UpstreamConfig::default() };
    let source = Upstreams::new(config).unwrap();
    source.expect_chain(source.identify().await.unwrap());
    until(async || source.upstreams().iter().all(|node| node.height.is_some())).await;
    source
}

pub(crate) async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("waited in vain")
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    patiently(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Transactions with these many bytes of data.
pub(crate) fn raws(sizes: &[usize]) -> Vec<Bytes> {
    let wallet = Wallet::seeded(1);
    let sign = |(nonce, size): (u64, &usize)| {
        wallet.sign(TxEip1559 { input: vec![1; *size].into(), ..transfer(nonce) })
    };
    (0..).zip(sizes).map(|each| sign(each).encoded_2718().into()).collect()
}

/// The first upstream's answers.
pub(crate) async fn submit(source: &Upstreams, raws: &[Bytes]) -> Vec<Answer> {
    let node = source.submitters().borrow()[0].clone();
    node.submit(raws).await
}

pub(crate) fn error(code: i32, message: &str) -> Result<Value, Value> {
    Err(json!({ "code": code, "message": message }))
}
