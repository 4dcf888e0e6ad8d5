//! A stop answers every call that waits.

use std::time::Duration;

use jsonrpsee::types::Request;
use tokio_util::sync::CancellationToken;

use super::middleware::{Calls, Middleware};
use crate::call::Call;
use crate::error;
use crate::reply::Answer;

/// How long a call with effects may go on after a stop, to learn what they were.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Shutdown;

impl Middleware for Shutdown {
    async fn call<S: Calls>(&self, request: Request<'_>, next: &S) -> Answer {
        let call = Call::of(&request.extensions).clone();
        let has_effects = call.is(|method| method.has_effects);
        let grace = if has_effects { GRACE } else { Duration::ZERO };
        tokio::select! {
            biased;
            answer = next.call(request) => answer,
            () = stopped(&call.caller.stop, grace) => {
                Err(if has_effects { error::interrupted() } else { error::stopping() })
            }
        }
    }
}

/// Ends when calls with effects can be given no more time.
pub(super) async fn out_of_time(stop: &CancellationToken) {
    stopped(stop, GRACE).await;
}

async fn stopped(stop: &CancellationToken, grace: Duration) {
    stop.cancelled().await;
    tokio::time::sleep(grace).await;
}
