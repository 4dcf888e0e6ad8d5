//! The settings of the way to etcd.

use std::path::PathBuf;

use clap::Args;

use crate::error::Error;

#[derive(Args, Debug)]
pub(crate) struct ClusterSettings {
    /// The members of an etcd cluster through which replicas share their locals; a URL may hold a user and a password
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    cluster: Vec<String>,
    /// The authority that signed etcd's certificate, in PEM [default: the system's]
    #[arg(long = "cluster.cacert", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Our certificate for etcd, in PEM
    #[arg(long = "cluster.cert", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long = "cluster.key", value_name = "FILE")]
    key: Option<PathBuf>,
}

impl ClusterSettings {
    pub(super) fn is_given(&self) -> bool {
        self.cluster.iter().any(|url| !url.trim().is_empty())
    }

    #[cfg(not(feature = "cluster"))]
    pub(super) fn check(&self) -> Result<(), Error> {
        let advice = "this txpoold was built without --cluster; install protoc with its standard .proto files \
                      (on Debian, protobuf-compiler and libprotobuf-dev), and build it with `--features cluster`";
        if self.is_given() { Err(Error::Conflict(advice)) } else { Ok(()) }
    }

    #[cfg(feature = "cluster")]
    pub(super) fn check(&self) -> Result<(), Error> {
        self.config().map(drop)
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn config(&self) -> Result<Option<pool_cluster::ClusterConfig>, Error> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|source| Error::Input { name: path.display().to_string(), source })
        };
        let identity = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some((read(cert)?, read(key)?)),
            (None, None) => None,
            _ => return Err(Error::Conflict("--cluster.cert and --cluster.key go together")),
        };
        let authority = self.cacert.as_ref().map(read).transpose()?;
        let is_secured = authority.is_some() || identity.is_some();
        let schemes = if is_secured { &["https"][..] } else { &["http", "https"] };
        let urls = super::urls("cluster", &self.cluster, schemes)?;
        Ok((!urls.is_empty()).then_some(pool_cluster::ClusterConfig { urls, authority, identity }))
    }
}
