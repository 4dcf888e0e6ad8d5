//! A connection to one member of etcd. Every call has a deadline, and no error holds a credential.

use std::time::Duration;

use etcd_client::{
    Certificate, Client, ConnectOptions, Error, GetOptions, Identity, KeyValue, KvClient,
    TlsOptions, Txn, TxnOpResponse, TxnResponse, WatchFilterType, WatchOptions, WatchStream,
};
use percent_encoding::percent_decode_str;
use pool_service::ClusterDown;
use url::Url;

use crate::config::ClusterConfig;

/// Longer than an election takes with etcd's defaults.
const DEADLINE: Duration = Duration::from_secs(3);
const PAGE: i64 = 512;

#[derive(Clone)]
pub(crate) struct Etcd(std::sync::Arc<Client>);

pub(crate) fn too_slow() -> ClusterDown {
    ClusterDown::new("it does not answer in time")
}

pub(crate) fn explain(error: Error) -> ClusterDown {
    let outer: &dyn std::error::Error = match &error {
        Error::GRpcStatus(status) if std::error::Error::source(status).is_none() => {
            return ClusterDown::new(status.message());
        }
        Error::GRpcStatus(status) => status,
        Error::TransportError(error) => error,
        other => other,
    };
    ClusterDown::new(state_adapter::root_cause(outer))
}

/// When the key that a transaction read last was written; zero if it is absent.
pub(crate) fn newest_revision(reply: &TxnResponse) -> i64 {
    match reply.op_responses().last() {
        Some(TxnOpResponse::Get(read)) => read.kvs().first().map_or(0, KeyValue::mod_revision),
        _ => 0,
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, ClusterDown> {
    tokio::time::timeout(DEADLINE, call).await.map_err(|_| too_slow())?.map_err(explain)
}

impl Etcd {
    pub(crate) async fn connect(config: &ClusterConfig, member: &Url) -> Result<Self, ClusterDown> {
        // Without a leader a member would keep the watch open, and say nothing.
        let mut options = ConnectOptions::new().with_require_leader(true);
        if let Some(url) = config.urls.iter().find(|url| !url.username().is_empty()) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options =
                options.with_user(decode(url.username()), decode(url.password().unwrap_or("")));
        }
        if member.scheme() == "https" {
            let mut tls = match &config.authority {
                Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
                None => TlsOptions::new().with_enabled_roots(),
            };
            if let Some((certificate, key)) = &config.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        let client = Client::connect([member.origin().ascii_serialization()], Some(options));
        Ok(Self(bounded(client).await?.into()))
    }

    fn kv(&self) -> KvClient {
        self.0.kv_client().max_decoding_message_size(usize::MAX)
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<TxnResponse, ClusterDown> {
        bounded(self.kv().txn(txn)).await
    }

    pub(crate) async fn put(&self, key: String, value: Vec<u8>) -> Result<(), ClusterDown> {
        bounded(self.kv().put(key, value, None)).await.map(drop)
    }

    /// When `key` was last written, as a quorum confirms; zero if it is absent.
    pub(crate) async fn revision_of(&self, key: String) -> Result<i64, ClusterDown> {
        let reply = bounded(self.kv().get(key, None)).await?;
        Ok(reply.kvs().first().map_or(0, KeyValue::mod_revision))
    }

    /// `key` as it was at `revision`.
    pub(crate) async fn get(
        &self,
        key: String,
        revision: i64,
    ) -> Result<Option<KeyValue>, ClusterDown> {
        let options = GetOptions::new().with_revision(revision);
        Ok(bounded(self.kv().get(key, Some(options))).await?.take_kvs().pop())
    }

    /// The next page of `range`, which it takes off the range's start. Empty at the end.
    pub(crate) async fn page(
        &self,
        (start, end): &mut (String, String),
        options: GetOptions,
    ) -> Result<Vec<KeyValue>, ClusterDown> {
        if start == end {
            return Ok(Vec::new());
        }
        let options = options.with_range(end.as_str()).with_limit(PAGE);
        // A page of blob transactions is hundreds of megabytes.
        let mut kv = self.kv();
        let reply =
            tokio::time::timeout(10 * DEADLINE, kv.get(start.as_str(), Some(options))).await;
        let mut reply = reply.map_err(|_| too_slow())?.map_err(explain)?;
        *start = match reply.kvs().last().filter(|_| reply.more()) {
            Some(last) => format!("{}\0", String::from_utf8_lossy(last.key())),
            None => end.clone(),
        };
        Ok(reply.take_kvs())
    }

    /// The writes under `prefix` after `revision`. Only what no longer matters is ever deleted.
    pub(crate) async fn watch(
        &self,
        prefix: &str,
        revision: i64,
    ) -> Result<WatchStream, ClusterDown> {
        let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        let options = options.with_filters([WatchFilterType::NoDelete]);
        let mut client = self.0.watch_client().max_decoding_message_size(usize::MAX);
        bounded(client.watch(prefix, Some(options))).await
    }

    pub(crate) async fn grant_lease(&self, lifetime: Duration) -> Result<i64, ClusterDown> {
        let seconds = lifetime.as_secs().cast_signed();
        Ok(bounded(self.0.lease_client().grant(seconds, None)).await?.id())
    }

    /// Fails if the lease has run out.
    pub(crate) async fn renew_lease(&self, id: i64) -> Result<(), ClusterDown> {
        bounded(self.0.lease_client().keep_alive(id)).await.map(drop)
    }
}
