//! What is kept of a reply, in either version of HTTP.

use http::HeaderValue;

/// A reply that is reused from one request to the next, so reading allocates nothing.
#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) status: u16,
    /// The header that goes with a batched document.
    pub(super) proof: Option<HeaderValue>,
    length: u64,
    body: Vec<u8>,
    /// A longer body is counted and dropped, so that a download needs no memory.
    longest_kept: usize,
}

impl Reply {
    pub(super) fn reset(&mut self, longest_kept: usize) {
        self.body.clear();
        self.length = 0;
        self.longest_kept = longest_kept;
    }

    pub(super) fn extend(&mut self, body: &[u8]) {
        self.length += body.len() as u64;
        if self.is_kept() {
            self.body.extend_from_slice(body);
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// The body, unless it was too long to keep.
    pub(super) fn body(&self) -> Option<&[u8]> {
        self.is_kept().then_some(&self.body)
    }

    fn is_kept(&self) -> bool {
        self.length <= self.longest_kept as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_body_is_counted_but_not_kept() {
        let mut reply = Reply::default();
        reply.reset(3);
        reply.extend(b"abc");
        assert_eq!(reply.body(), Some(&b"abc"[..]));
        reply.extend(b"d");
        assert_eq!((reply.body(), reply.length()), (None, 4));
    }
}
