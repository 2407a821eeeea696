//! A request's share of its connection's memory: its handler, and the reply that has yet to be sent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::Tracker;
use super::budget::Gate;

/// What hyper keeps beside each frame.
const FRAME_OVERHEAD: u64 = 256;

/// Bytes that have other owners, such as a cached page, count as no more than this.
const MOST_SHARED: usize = 256 * 1024;

/// A request, from its head until the last of its response has been produced.
#[allow(missing_debug_implementations)]
pub struct InFlight {
    tracker: Arc<Tracker>,
    gate: Gate,
}

pin_project! {
    /// A response's body, which is charged for as it is produced.
    pub struct MeteredBody<B> {
        #[pin]
        body: B,
        request: InFlight,
        has_begun: bool,
    }
}

/// A frame's bytes, which count for their connection until hyper has written them.
#[derive(Debug)]
pub struct Unsent {
    bytes: Bytes,
    weight: u64,
    tracker: Arc<Tracker>,
}

impl InFlight {
    pub(crate) fn begin(tracker: &Arc<Tracker>, version: http::Version, headers: usize) -> Self {
        tracker.begin_request(version, headers);
        Self { tracker: tracker.clone(), gate: Gate::default() }
    }

    /// Whether the client should be told to go elsewhere after this request.
    pub fn is_last(&self) -> bool {
        self.tracker.is_closing()
    }

    /// Ready when the handler may begin.
    pub(crate) fn poll_may_begin(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.tracker.has_few_requests() {
            true => self.gate.open(),
            false => self.poll_may_produce(cx),
        }
    }

    fn poll_may_produce(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.gate.poll(cx, self.tracker.may_produce(), || self.tracker.clone().until_may_produce())
    }

    /// Ready when a handler that has begun may go on. It may hold a lock that others need, so it
    /// never waits for its own client.
    pub(crate) fn poll_may_continue(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.tracker.account.poll_ready(&mut self.gate, cx)
    }

    /// The request lasts as long as the result.
    pub fn meter<B>(self, body: B) -> MeteredBody<B> {
        MeteredBody { body, request: self, has_begun: false }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.tracker.end_request();
    }
}

impl<B: Body<Data = Bytes>> Body for MeteredBody<B> {
    type Data = Unsent;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Unsent>, B::Error>>> {
        let this = self.project();
        // A handler has usually made the first frame already, so holding it back would only hide it.
        if std::mem::replace(this.has_begun, true) {
            ready!(this.request.poll_may_produce(cx));
        }
        let tracker = &this.request.tracker;
        this.body.poll_frame(cx).map_ok(|frame| frame.map_data(|bytes| Unsent::new(bytes, tracker)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Unsent {
    fn new(bytes: Bytes, tracker: &Arc<Tracker>) -> Self {
        let is_shared = bytes.len() > MOST_SHARED && !bytes.is_unique();
        let weight = FRAME_OVERHEAD + if is_shared { MOST_SHARED } else { bytes.len() } as u64;
        tracker.add_unsent(weight);
        Self { bytes, weight, tracker: tracker.clone() }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.tracker.remove_unsent(self.weight);
    }
}

impl Buf for Unsent {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
