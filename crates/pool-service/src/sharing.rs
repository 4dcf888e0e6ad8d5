//! What the rest of the service knows of a cluster, whether or not this build can join one.

use std::fmt;
use std::sync::Arc;

use alloy_primitives::B256;
use borsh::{BorshDeserialize, BorshSerialize};
use pool_core::Account;
use url::Url;

/// The etcd cluster through which replicas share their locals.
#[derive(Clone)]
pub struct ClusterConfig {
    /// Its members. A user and a password in one of them serve for all.
    pub urls: Vec<Url>,
    /// In PEM: the authority to trust in place of the system's.
    pub authority: Option<Vec<u8>>,
    /// In PEM: our certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.urls.iter().map(Url::origin)).finish()
    }
}

/// Why a replica cannot tell what the others have accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("etcd cannot be used: {0}")]
pub struct ClusterDown(pub(crate) Arc<str>);

/// The view of the chain on which a send is judged. It goes to the other replicas with the send.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Basis {
    pub(crate) account: Account,
    /// The height of the judge's head.
    pub(crate) height: u64,
    /// The block at which `account` was read, if it was read for this send.
    pub(crate) read_at: Option<B256>,
}

#[cfg(feature = "cluster")]
pub(crate) use crate::cluster::Cluster;

#[cfg(not(feature = "cluster"))]
pub(crate) use self::absent::Cluster;

#[cfg(not(feature = "cluster"))]
mod absent {
    use std::sync::Arc;

    use alloy_primitives::TxHash;
    use pool_core::Tx;
    use state_adapter::ChainId;
    use tokio::sync::watch;

    use super::{Basis, ClusterConfig, ClusterDown};
    use crate::{Delivery, Failure, SendError, Service};

    /// No value has this type, so a service of this build never has a cluster.
    pub(crate) enum Cluster {}

    impl Cluster {
        pub(crate) fn new(_: &ClusterConfig, _: ChainId) -> Result<Self, Failure> {
            Err(Failure::Cluster("this build cannot join a cluster".into()))
        }

        pub(crate) async fn run(&self, _: &Arc<Service>) -> Result<(), Failure> {
            match *self {}
        }

        pub(crate) async fn first_attempt(&self) {}

        pub(crate) fn health(&self) -> Result<(), ClusterDown> {
            match *self {}
        }

        pub(crate) fn leading(&self) -> watch::Receiver<bool> {
            match *self {}
        }

        pub(crate) async fn catch_up(&self) -> Result<(), ClusterDown> {
            match *self {}
        }

        pub(crate) async fn add(
            &self,
            _: &Arc<Service>,
            _: Vec<(Arc<Tx>, Basis)>,
        ) -> Vec<Result<(), SendError>> {
            match *self {}
        }

        pub(crate) async fn remove(&self, _: Vec<Arc<Tx>>) -> Result<Vec<TxHash>, ClusterDown> {
            match *self {}
        }

        pub(crate) async fn tell(&self, _: &[(TxHash, Delivery)]) {}
    }
}
