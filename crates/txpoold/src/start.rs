//! Starts the pool on an opened data folder: alone, or as a replica of a cluster.

use pool_service::{Running, Store};

use crate::error::Error;
use crate::open::Chain;
use crate::settings::Settings;

pub(crate) async fn start(
    settings: &Settings,
    chain: &Chain,
    store: Store,
) -> Result<Running, Error> {
    let config = settings.service_behind(chain.of_upstreams());
    #[cfg(feature = "cluster")]
    if let Some((etcd, id)) = settings.cluster.config()?.zip(store.chain()?) {
        if matches!(chain, Chain::Embedded(_)) {
            tracing::warn!(
                "without --upstream, each replica of a cluster seals a chain of its own"
            );
        }
        let cluster = pool_cluster::EtcdCluster::new(etcd, id);
        let mut running =
            Running::start(config, store, chain.source(), Some(cluster.clone())).await?;
        let (driven, replica) = (cluster.clone(), running.replica());
        running.spawn(async move |_| Err(driven.run(&replica).await));
        running.wait_for(cluster.first_attempt()).await?;
        return Ok(running);
    }
    Ok(Running::start(config, store, chain.source(), None).await?)
}
