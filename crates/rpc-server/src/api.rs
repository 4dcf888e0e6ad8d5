//! Puts the modules, the layers and the shared limits together.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, Stream};
use jsonrpsee::Methods;
use jsonrpsee::server::middleware::rpc::RpcServiceBuilder;
use pool_service::{NotReady, Service};
use rpc_api::{AdminApiServer, DevApiServer, EthApiServer, InfoApiServer, TxpoolApiServer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::auth::{Auth, Grant};
use crate::call::Caller;
use crate::config::{Access, Limits};
use crate::envelope::Message;
use crate::error;
use crate::layers::{
    Batches, Budget, Calls, ChainFallback, HotCalls, Layer, Modules, Permissions, RateLimit,
    ReadBarrier, Shutdown,
};
use crate::limits::{CallCounters, Class, Holder, Memory, Turns};
use crate::methods::{Admin, Dev, Eth, Info, Mine, Txpool};
use crate::reply::Reply;
use crate::watch::Watchers;

/// A longer message takes more than a slice to parse, so other tasks are moved off its thread.
const LONG_MESSAGE: usize = 64 << 10;
/// The same for hex, which is quicker to read.
const LONG_SEND: usize = 512 << 10;

/// What every connection, on every port, shares.
pub struct Api {
    service: Arc<Service>,
    limits: Limits,
    auth: watch::Sender<Arc<Auth>>,
    call_counters: CallCounters,
    stack: Box<dyn Stack>,
    memory: Arc<Memory>,
    turns: Arc<Turns>,
    rate: RateLimit,
    watchers: Arc<Watchers>,
    /// Renders the Prometheus page.
    metrics: Box<dyn Fn() -> String + Send + Sync>,
}

/// The layers and the modules, whose type has no name.
trait Stack: Send + Sync {
    fn run<'a>(&'a self, message: &'a Message<'a>, caller: &'a Arc<Caller>)
    -> BoxFuture<'a, Reply>;
}

impl<S: Calls> Stack for S {
    fn run<'a>(
        &'a self,
        message: &'a Message<'a>,
        caller: &'a Arc<Caller>,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(message.run(caller, self))
    }
}

impl Api {
    /// `miner` serves `evm_mine`, on the embedded chain.
    pub fn new(
        service: Arc<Service>,
        miner: Option<Mine>,
        limits: Limits,
        auth: Auth,
        metrics: impl Fn() -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        let turns = Arc::new(Turns::new(miner.is_some()));
        let memory = Memory::new(limits.buffers, limits.patience());
        let watchers = Arc::new(Watchers::new(service.clone(), &limits, memory.clone()));
        let modules: [Methods; _] = [
            Eth::new(service.clone(), watchers.clone(), &limits).into_rpc().into(),
            Txpool::new(service.clone(), watchers.clone(), &limits).into_rpc().into(),
            Info(service.clone()).into_rpc().into(),
            Admin(service.clone()).into_rpc().into(),
            miner.map(|mine| Dev(mine).into_rpc().into()).unwrap_or_default(),
        ];
        let mut methods = Methods::new();
        for module in modules {
            methods.merge(module).expect("no two traits declare one name");
        }
        let rate = RateLimit::new(limits.calls_per_second);
        let stack = RpcServiceBuilder::new()
            .layer(Layer::of(rate.clone()))
            .layer(Layer::of(Permissions))
            .layer(Layer::of(Batches { service: service.clone(), reply_limit: limits.reply }))
            .layer(Layer::of(Shutdown))
            .layer(Layer::of(HotCalls(service.clone())))
            .layer(Layer::of(Budget { depth: limits.depth }))
            .layer(Layer::of(ReadBarrier(service.clone())))
            .layer(Layer::of(ChainFallback(service.clone())))
            .service(Modules(methods));
        Arc::new(Self {
            service,
            limits,
            auth: watch::Sender::new(Arc::new(auth)),
            call_counters: CallCounters::default(),
            stack: Box::new(stack),
            memory,
            turns,
            rate,
            watchers,
            metrics: Box::new(metrics),
        })
    }

    /// Samples the pool's size for the dashboard, and forgets the filters and the clients that have
    /// gone quiet. To be called once a second.
    pub fn tick(&self) {
        self.service.recent().note_size(self.service.counts());
        self.watchers.expire_filters();
        self.rate.forget_quiet_clients();
    }

    pub(crate) const fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Applies to each request from now on, and closes the WebSockets that it revokes.
    pub fn set_auth(&self, auth: Auth) {
        self.auth.send_replace(Arc::new(auth));
    }

    pub(crate) fn auth(&self) -> Arc<Auth> {
        self.auth.borrow().clone()
    }

    /// The one in force, and then each that replaces it.
    pub(crate) fn auths(&self) -> impl Stream<Item = Arc<Auth>> + use<> {
        let mut changes = self.auth.subscribe();
        changes.mark_changed();
        stream::unfold(changes, async |mut changes| {
            changes.changed().await.ok()?;
            let auth = changes.borrow_and_update().clone();
            Some((auth, changes))
        })
    }

    pub(crate) const fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// The caller on the connection `holder`.
    pub(crate) fn caller(
        &self,
        holder: Arc<Holder>,
        access: Access,
        grant: Grant,
        stop: CancellationToken,
    ) -> Caller {
        let (memory, turns) = (self.memory.clone(), self.turns.clone());
        let calls = self.call_counters.of(holder.client());
        Caller { access, grant, calls, holder, session: None, stop, memory, turns }
    }

    /// Answers one HTTP body or WebSocket message, which was charged as `class`.
    pub(crate) async fn respond(&self, caller: &Arc<Caller>, text: &[u8], class: Class) -> Reply {
        if class == Class::Bulk {
            caller.turns.take().await;
        }
        let work = async {
            match Message::parse(text, self.limits.batch) {
                Ok(message) => self.stack.run(&message, caller).await,
                Err(response) => response,
            }
        };
        if text.len() <= if class == Class::Bulk { LONG_MESSAGE } else { LONG_SEND } {
            return work.await;
        }
        Box::pin(caller.turns.apart(class, work)).await
    }

    /// Answers each call of a message that there is no room to run.
    pub(crate) async fn refuse(&self, caller: &Caller, text: &[u8]) -> Reply {
        let parsed = async { Message::parse(text, self.limits.batch) };
        let parsed = caller.turns.apart(Class::Bulk, parsed).await;
        parsed.map_or_else(|it| it, |message| message.refuse(&error::no_room(rpc_api::NoRoom)))
    }

    pub(crate) fn readiness(&self) -> Result<(), NotReady> {
        self.service.readiness()
    }

    pub(crate) async fn metrics_page(&self) -> String {
        self.service.catch_up_with_sends().await;
        self.service.measure();
        metrics::gauge!("txpool_rpc_buffered_bytes").set(self.memory.used() as f64);
        (self.metrics)()
    }
}
