//! The JSON-RPC server: HTTP and WebSocket on one port, with geth's methods and shapes.
//!
//! A request passes `transport` (connections, guards, routes), `dispatch` (the JSON-RPC envelope and
//! batches) and `methods`. `render` writes the wire shapes, and `watch` serves subscriptions and
//! filters from the service's event stream.

mod budget;
mod config;
mod dispatch;
mod error;
mod methods;
mod render;
mod transport;
mod ui;
mod watch;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use pool_service::Service;
use tokio::sync::Semaphore;

use self::budget::Budget;
pub use self::config::{Access, Config, Limits};
pub use self::error::rejected;
pub use self::methods::Method;
pub use self::transport::serve;
use self::ui::Dashboard;
use self::watch::{Filters, LogCache};

/// Seals a block of the embedded chain, and returns once the pool has applied it.
pub type Mine = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// What every connection, on every port, shares.
pub struct Api {
    service: Arc<Service>,
    miner: Option<Mine>,
    /// Renders the Prometheus page.
    metrics: Box<dyn Fn() -> String + Send + Sync>,
    limits: Limits,
    budget: Arc<Budget>,
    dashboard: Dashboard,
    filters: Filters,
    logs: LogCache,
    listings: Arc<Semaphore>,
    watchers: Arc<Semaphore>,
    rate: Option<DefaultKeyedRateLimiter<IpAddr>>,
}

impl Api {
    /// `miner` serves `evm_mine`, on the embedded chain.
    pub fn new(
        service: Arc<Service>,
        miner: Option<Mine>,
        limits: Limits,
        metrics: impl Fn() -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            service,
            miner,
            metrics: Box::new(metrics),
            budget: Budget::new(limits.buffers),
            dashboard: Dashboard::default(),
            filters: Filters::default(),
            logs: LogCache::default(),
            listings: semaphore(limits.listings),
            watchers: semaphore(limits.subscriptions),
            rate: limits.calls_per_second.map(|rate| RateLimiter::keyed(Quota::per_second(rate))),
            limits,
        })
    }

    /// Notes the pool's size for the dashboard, and forgets the filters and the clients that have
    /// gone quiet. To be called once a second.
    pub fn tick(&self) {
        self.dashboard.note(self.service.counts());
        self.filters.expire();
        self.rate.iter().for_each(RateLimiter::retain_recent);
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}
