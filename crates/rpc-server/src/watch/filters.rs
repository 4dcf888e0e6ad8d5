//! Polling filters, for clients that have only HTTP.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_service::Subscriber;
use rpc_api::{RpcError, params};
use tokio::sync::OwnedSemaphorePermit;

use super::{Id, Notices, STRETCH, Watch, new_id};
use crate::Api;
use crate::error::{self, Data};
use crate::methods::Params;
use crate::render::Json;

/// A filter that is not polled for this long is removed.
const LIFETIME: Duration = Duration::from_secs(5 * 60);

type Filter = Arc<tokio::sync::Mutex<(Watch, Subscriber)>>;

struct Installed {
    filter: Filter,
    polled: Instant,
    _turn: OwnedSemaphorePermit,
}

#[derive(Default)]
pub(crate) struct Filters(Mutex<HashMap<Id, Installed>>);

impl Filters {
    pub(crate) fn expire(&self) {
        self.0.lock().retain(|_, installed| installed.polled.elapsed() < LIFETIME);
    }

    fn renew(&self, id: Option<Id>) -> Result<Filter, RpcError> {
        let mut filters = self.0.lock();
        let installed = id.and_then(|id| filters.get_mut(&id)).ok_or_else(not_found)?;
        installed.polled = Instant::now();
        Ok(installed.filter.clone())
    }

    fn remove(&self, id: Option<Id>) -> bool {
        id.is_some_and(|id| self.0.lock().remove(&id).is_some())
    }
}

fn not_found() -> RpcError {
    Data::new("filter-not-found").error("filter not found")
}

/// A string that is no id of ours names no filter, which is not an error in the argument.
pub(super) fn id_argument(params: Params) -> Result<Option<Id>, RpcError> {
    params::parse(params).map(|(id,): (String,)| id.parse().ok())
}

impl Api {
    pub(crate) fn install_filter(&self, watch: Watch) -> Result<Json, RpcError> {
        let filter = Arc::new(tokio::sync::Mutex::new((watch, self.service.events().subscribe())));
        let installed = Installed { filter, polled: Instant::now(), _turn: self.watcher_turn()? };
        let id = new_id();
        self.filters.0.lock().insert(id, installed);
        Ok(Json::of(&id))
    }

    pub(crate) fn uninstall_filter(&self, params: Params) -> Result<Json, RpcError> {
        Ok(Json::of(&self.filters.remove(id_argument(params)?)))
    }

    /// What does not fit in one reply comes with the next poll. A filter that has missed something
    /// says so once, and is gone.
    pub(crate) async fn filter_changes(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let id = id_argument(params)?;
        let filter = self.filters.renew(id)?;
        let (watch, events) = &mut *filter.lock().await;
        let mut notices = Notices::new("", ",");
        notices.json.raw("[");
        let drained: Result<(), RpcError> = async {
            while notices.json.len() < self.limits.reply
                && let Some(batch) = events.try_next(STRETCH).map_err(error::cursor)?
            {
                watch.write(self, &batch, &mut notices).await?;
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        }
        .await;
        drained.inspect_err(|_| _ = self.filters.remove(id))?;
        notices.json.close("]");
        Ok(notices.json)
    }

    pub(crate) async fn filter_logs(&self, params: Params<'_>) -> Result<Json, RpcError> {
        let filter = self.filters.renew(id_argument(params)?)?;
        let Watch::Logs(logs) = &filter.lock().await.0 else { return Err(not_found()) };
        self.ask_chain_with("eth_getLogs", &logs.filter).await
    }
}
