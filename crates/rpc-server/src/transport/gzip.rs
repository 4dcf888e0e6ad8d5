//! Compresses the replies of clients that ask for it.
//!
//! This is not tower-http's layer, since an encoder's memory must be charged and its work must take
//! turns, like all that a client can make the server do.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, HeaderValue, header};
use hyper::body::Body as _;

use super::response::{Body, Response};
use crate::call::Caller;
use crate::limits::{Charge, Class, Turns};

/// A shorter reply would not shrink.
const SHORTEST: u64 = 256;
/// This much is compressed in one turn.
const SLICE: usize = 32 << 10;
/// The encoder's tables and buffers, and a slice's output.
const ENCODER_SIZE: usize = 448 << 10;

pub(super) fn is_accepted(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(header::ACCEPT_ENCODING).into_iter().flat_map(|it| it.to_str());
    lines.flat_map(|line| line.split(',')).any(|entry| {
        let (coding, weight) = entry.split_once(';').unwrap_or((entry, ""));
        let weight = weight.split_once('=').map(|(_, number)| number.trim().parse::<f32>());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0))
    })
}

/// A response stays as it is if it is short, or if there is no room to compress it.
pub(super) fn compress(response: Response, caller: &Caller) -> Response {
    if response.body().size_hint().upper().is_some_and(|len| len < SHORTEST) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = match body {
        // A wallet's reply waits for no turn.
        Body::Whole(text) if text.len() <= SLICE => {
            let mut encoder = encoder();
            write(&mut encoder, &text);
            Body::Whole(finish(encoder))
        }
        source => {
            // It is not worth another client's connection.
            let Some(charge) = caller.memory.spare(&caller.holder, Class::Bulk, ENCODER_SIZE)
            else {
                return Response::from_parts(head, source);
            };
            let turns = caller.turns.clone();
            let slices =
                Slices { source, rest: Bytes::new(), encoder: encoder(), turns, _charge: charge };
            let chunks = stream::unfold(Some(slices), async |it| Some(it?.next().await));
            Body::Chunks(chunks.boxed(), None)
        }
    };
    head.headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.append(header::VARY, HeaderValue::from_static("accept-encoding"));
    Response::from_parts(head, body)
}

struct Slices {
    source: Body,
    /// What is left of the source's last chunk.
    rest: Bytes,
    encoder: GzEncoder<Vec<u8>>,
    turns: Arc<Turns>,
    _charge: Charge,
}

impl Slices {
    /// The next output, and itself unless that was the last.
    async fn next(mut self) -> (Bytes, Option<Self>) {
        while self.encoder.get_ref().is_empty() {
            if self.rest.is_empty() {
                let Some(chunk) = self.source.next_chunk().await else {
                    return (finish(self.encoder), None);
                };
                self.rest = chunk;
            }
            self.turns.take().await;
            write(&mut self.encoder, &self.rest.split_to(self.rest.len().min(SLICE)));
        }
        (std::mem::take(self.encoder.get_mut()).into(), Some(self))
    }
}

fn encoder() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), Compression::fast())
}

fn write(encoder: &mut GzEncoder<Vec<u8>>, text: &[u8]) {
    encoder.write_all(text).expect("a Vec takes all");
}

fn finish(encoder: GzEncoder<Vec<u8>>) -> Bytes {
    encoder.finish().expect("a Vec takes all").into()
}
