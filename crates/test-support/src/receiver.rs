//! A server on loopback that takes webhooks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// One request, whether or not it was taken.
#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    pub was_taken: bool,
    pub received_at: Instant,
}

#[derive(Default)]
struct Inbox {
    posts: Vec<Post>,
    is_failing: bool,
}

/// It serves until it is dropped.
pub struct MockReceiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _server: JoinSet<()>,
}

impl MockReceiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (inbox, mut server) = (Arc::<Mutex<Inbox>>::default(), JoinSet::new());
        let served = inbox.clone();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let inbox = served.clone();
                let service = service_fn(move |request| receive(inbox.clone(), request));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, inbox, _server: server }
    }

    /// Whether it answers with status 503.
    pub fn set_failing(&self, is_failing: bool) {
        self.inbox.lock().is_failing = is_failing;
    }

    pub fn posts(&self) -> Vec<Post> {
        self.inbox.lock().posts.clone()
    }

    /// The same, and it forgets them.
    pub fn take_posts(&self) -> Vec<Post> {
        std::mem::take(&mut self.inbox.lock().posts)
    }

    /// The bodies of the posts that it took.
    pub fn bodies(&self) -> Vec<Value> {
        let taken = self.posts().into_iter().filter(|post| post.was_taken);
        taken.map(|post| post.body.parse().unwrap()).collect()
    }

    /// The events in those, with any repeats.
    pub fn events(&self) -> Vec<Value> {
        self.bodies().iter().flat_map(|body| body["events"].as_array().unwrap().clone()).collect()
    }
}

async fn receive(
    inbox: Arc<Mutex<Inbox>>,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    // A sender that is killed may leave half a body.
    let Ok(body) = body.collect().await else { return Ok(response) };
    let body = String::from_utf8(body.to_bytes().into()).unwrap();
    let mut inbox = inbox.lock();
    let was_taken = !inbox.is_failing;
    let (path, received_at) = (head.uri.path().into(), Instant::now());
    inbox.posts.push(Post { path, headers: head.headers, body, was_taken, received_at });
    if was_taken {
        *response.status_mut() = StatusCode::NO_CONTENT;
    }
    Ok(response)
}
