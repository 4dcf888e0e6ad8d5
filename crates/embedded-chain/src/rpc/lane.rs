//! A few threads that run reads in their order of arrival.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use rpc_api::params::server_error;
use tokio::sync::{Semaphore, oneshot};

use super::reader::Reply;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    Normal,
    /// Its threads give way to all others, since an EVM call cannot be interrupted.
    Background,
}

pub(super) struct Lane {
    threads: ThreadPool,
    /// Reads wait here and not in the pool's queue, where they would outlive their callers.
    idle: Arc<Semaphore>,
}

impl Lane {
    pub(super) fn new(threads: usize, urgency: Urgency) -> Result<Self, ThreadPoolBuildError> {
        let pool = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|_| "chain-read".into())
            // The caller is told, and the process goes on.
            .panic_handler(drop)
            .start_handler(move |_| {
                if urgency == Urgency::Background {
                    lower_priority();
                }
            });
        Ok(Self { threads: pool.build()?, idle: Arc::new(Semaphore::new(threads)) })
    }

    pub(super) async fn run(&self, read: impl FnOnce() -> Reply + Send + 'static) -> Reply {
        let (permit, (sender, reply)) =
            (self.idle.clone().acquire_owned().await, oneshot::channel());
        self.threads.spawn(move || drop((sender.send(read()), permit)));
        reply.await.map_err(|_| server_error("the read failed; see the log"))?
    }
}

/// Only on Linux is a thread's niceness its own. Where it cannot be set, reads are merely less fair.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(15);
}
