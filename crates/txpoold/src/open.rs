//! Opens the chain and the data folder that the settings name, and checks that they match.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use embedded_chain::{EmbeddedChain, GenesisBlock, dev_genesis, read_genesis};
use pool_service::Store;
use state_adapter::upstream::{Endpoint, UpstreamConfig, Upstreams};
use state_adapter::{ChainId, ChainSource, SourceError};

use crate::datadir;
use crate::error::Error;
use crate::settings::Settings;

/// How long a service that has run before waits for its upstreams before it starts without them.
const RESTART_TIMEOUT: Duration = Duration::from_secs(3);
/// A first start that gets no answer in this time counts as waiting.
const PROMPT_ANSWER: Duration = Duration::from_millis(500);
const FIRST_START_RETRY: Duration = Duration::from_secs(1);

/// Where the chain comes from.
#[derive(Clone)]
pub(crate) enum Chain {
    Embedded(Arc<EmbeddedChain>),
    Upstream(Arc<Upstreams>),
}

impl Chain {
    pub(crate) fn source(&self) -> Arc<dyn ChainSource> {
        match self {
            Self::Embedded(chain) => chain.clone(),
            Self::Upstream(upstreams) => upstreams.clone(),
        }
    }

    /// The chain that the upstreams serve, if there are any.
    pub(crate) fn of_upstreams(&self) -> Option<ChainId> {
        match self {
            Self::Embedded(_) => None,
            Self::Upstream(upstreams) => upstreams.chain(),
        }
    }
}

pub(crate) struct Opened {
    pub(crate) chain: Chain,
    pub(crate) store: Store,
    pub(crate) folder: PathBuf,
}

/// `while_waiting` runs for as long as a first start waits for an upstream, and can fail that start.
pub(crate) async fn open(
    settings: &Settings,
    while_waiting: impl Future<Output = Error>,
) -> Result<Opened, Error> {
    let endpoints = settings.endpoints()?;
    if endpoints.is_empty() {
        open_embedded(settings)
    } else {
        open_upstreams(settings, endpoints, while_waiting).await
    }
}

fn open_embedded(settings: &Settings) -> Result<Opened, Error> {
    let genesis =
        settings.chain.genesis.as_deref().map_or_else(|| Ok(dev_genesis()), read_genesis)?;
    let genesis = GenesisBlock::build(genesis)?;
    let id = genesis.chain_id();
    let folder = settings.datadir.clone().map_or_else(|| datadir::for_embedded(id), Ok)?;
    let store = Store::open(&folder)?;
    store.claim(id)?;
    let chain =
        EmbeddedChain::open_with(&folder.join("chain"), genesis, settings.limits.embedded())?;
    Ok(Opened { chain: Chain::Embedded(chain), store, folder })
}

async fn open_upstreams(
    settings: &Settings,
    endpoints: Vec<Endpoint>,
    while_waiting: impl Future<Output = Error>,
) -> Result<Opened, Error> {
    let readers = endpoints.iter().filter(|endpoint| endpoint.role.reads());
    let urls: Vec<_> = readers.map(|endpoint| endpoint.url.clone()).collect();
    let genesis = settings
        .chain
        .genesis
        .as_deref()
        .map(read_genesis)
        .transpose()?
        .map(|genesis| genesis.config);
    let upstreams = Upstreams::new(UpstreamConfig {
        endpoints,
        extra_methods: settings.chain.upstreams.extra_methods()?,
        trust: settings.chain.trust,
        finality_depth: settings.chain.finality_depth,
        genesis,
    })?;

    let named_store = settings.datadir.as_deref().map(Store::open).transpose()?;
    let known = match &named_store {
        Some(store) => store.chain()?,
        None => datadir::remembered_chain(&urls).map(|id| ChainId { id, genesis: None }),
    };
    let waiting = async {
        tokio::time::sleep(PROMPT_ANSWER).await;
        while_waiting.await
    };
    let id = tokio::select! {
        id = identify(&upstreams, known) => id?,
        error = waiting, if known.is_none() => return Err(error),
    };
    let folder =
        settings.datadir.clone().map_or_else(|| datadir::for_upstreams(id.id, &urls), Ok)?;
    let store = named_store.map_or_else(|| Store::open(&folder), Ok)?;
    store.claim(id)?;
    upstreams.expect_chain(store.chain()?.unwrap_or(id));
    Ok(Opened { chain: Chain::Upstream(upstreams), store, folder })
}

/// Asks the upstreams which chain they serve. If none answers, a restart goes on with the `known`
/// chain, and a first start keeps asking.
async fn identify(upstreams: &Upstreams, known: Option<ChainId>) -> Result<ChainId, SourceError> {
    if let Some(known) = known {
        return match tokio::time::timeout(RESTART_TIMEOUT, upstreams.identify()).await {
            Ok(answer @ (Ok(_) | Err(SourceError::Fatal(_)))) => answer,
            _ => {
                tracing::warn!("no upstream answers; starting from the stored head");
                Ok(known)
            }
        };
    }
    let mut last_cause = None;
    loop {
        match upstreams.identify().await {
            answer @ (Ok(_) | Err(SourceError::Fatal(_))) => return answer,
            Err(cause) if last_cause.as_ref() == Some(&cause) => {}
            Err(cause) => tracing::warn!(
                "waiting for an upstream, which a first start needs: {}",
                last_cause.insert(cause)
            ),
        }
        tokio::time::sleep(FIRST_START_RETRY).await;
    }
}
