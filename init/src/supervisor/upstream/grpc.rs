//! gRPC's calls, which share one HTTP/2 connection from each worker to each of the program's ports.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll};

use enclave_runtime::supervisor::{BoxFuture, ProgramAddress};
use http::{Request, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tower_service::Service;

use super::pool::POOL_TIME;
use super::socket::{Upload, Uploading, Upstream};
use crate::error::BoxError;

/// The connection's window is the largest there is, so that clients that have stopped reading cannot
/// use it up. Each call's own bounds the memory.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const CALL_WINDOW: u32 = 256 * 1024;

thread_local! {
    static CLIENTS: RefCell<BTreeMap<u16, Client<Connector, Upload>>> =
        const { RefCell::new(BTreeMap::new()) };
}

pub(super) fn send(
    port: u16,
    program: &ProgramAddress,
    request: Request<Incoming>,
) -> ResponseFuture {
    let build = || {
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
        client.http2_initial_connection_window_size(CONNECTION_WINDOW);
        client.http2_initial_stream_window_size(CALL_WINDOW);
        client.http2_only(true).build(Connector(program.clone()))
    };
    let request = request.map(Upload::new);
    CLIENTS.with_borrow_mut(|clients| clients.entry(port).or_insert_with(build).request(request))
}

/// Connects to the program, whatever the URL.
#[derive(Clone)]
struct Connector(ProgramAddress);

impl Service<Uri> for Connector {
    type Response = TokioIo<Upstream>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let program = self.0.clone();
        Box::pin(async move { Upstream::connect(&program, Uploading::default()).await })
    }
}

impl Connection for Upstream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
