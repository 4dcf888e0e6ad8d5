//! The buffer that one burst of notices is written into.

use bytes::Bytes;

use crate::render::Json;
use crate::reply::Burst;

/// Notices, one after the other, each between a prefix and a suffix.
pub(super) struct Notices<'a> {
    prefix: &'a str,
    suffix: &'a str,
    json: Json,
    ends: Vec<usize>,
    /// How many events, or logs, were looked at.
    pub(super) examined: usize,
}

impl<'a> Notices<'a> {
    pub(super) fn new(prefix: &'a str, suffix: &'a str) -> Self {
        Self { prefix, suffix, json: Json::default(), ends: Vec::new(), examined: 0 }
    }

    pub(super) const fn len(&self) -> usize {
        self.json.len()
    }

    pub(super) fn push(&mut self, write: impl FnOnce(&mut Json) -> &mut Json) {
        self.ends.push(write(self.json.raw(self.prefix)).raw(self.suffix).len());
    }

    pub(super) fn into_burst(self) -> Burst {
        let (text, mut start) = (Bytes::from(self.json.0), 0);
        let notices = self.ends.into_iter();
        let notices = notices.map(|end| text.slice(std::mem::replace(&mut start, end)..end));
        Burst { notices: notices.collect(), examined: self.examined }
    }
}
