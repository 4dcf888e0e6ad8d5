//! What the connections of one port share.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Api;
use crate::config::Config;
use crate::limits::Places;

/// How long a refused client's input is read and dropped, so that the refusal is not lost in a reset.
pub(super) const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Port {
    pub(super) api: Arc<Api>,
    pub(super) config: Config,
    pub(super) websockets: Arc<Places>,
    /// Cancelled a while before `stop`, so that load balancers can turn away.
    pub(super) draining: CancellationToken,
    pub(super) stop: CancellationToken,
    pub(super) tasks: TaskTracker,
}
