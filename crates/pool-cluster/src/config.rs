//! Where etcd is, and how to be let in.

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
