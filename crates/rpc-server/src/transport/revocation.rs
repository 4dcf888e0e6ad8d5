//! Keeps the caller of a WebSocket up to date with reloads.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;

use crate::api::Api;
use crate::auth::Auth;
use crate::call::Caller;

pub(super) struct LiveCaller {
    api: Arc<Api>,
    /// With the keys that it was last checked against.
    last: Mutex<(Arc<Caller>, Option<Arc<Auth>>)>,
}

impl LiveCaller {
    pub(super) fn new(api: Arc<Api>, caller: Arc<Caller>) -> Self {
        Self { api, last: Mutex::new((caller, None)) }
    }

    /// `None` if a reload has taken away what its subscriptions may rest on.
    pub(super) fn current(&self) -> Option<Arc<Caller>> {
        let (auth, (caller, checked)) = (self.api.auth(), &mut *self.last.lock());
        if !checked.as_ref().is_some_and(|checked| Arc::ptr_eq(checked, &auth)) {
            let grant = auth.grant(caller.access, caller.grant.digest).ok().filter(|new| {
                let name = new.key.as_deref().map(|key| key.name());
                new.role >= caller.grant.role && name == caller.key_name()
            })?;
            (*caller, *checked) = (Arc::new(Caller { grant, ..Caller::clone(caller) }), Some(auth));
        }
        Some(caller.clone())
    }

    pub(super) async fn revoked(&self) {
        let mut auths = pin!(self.api.auths());
        while auths.next().await.is_some() && self.current().is_some() {}
    }
}
