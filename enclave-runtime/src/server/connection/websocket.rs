//! A port with `browser_origins`, where an attested stream may also come inside a WebSocket.
//!
//! Nothing around that stream is trusted. So the WebSocket may have TLS of its own or none, as when
//! a load balancer has ended that.

use std::io::Cursor;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use tokio::io::{AsyncReadExt, join, split};
use tokio_tungstenite::tungstenite::handshake::server::create_response;
use vestibule_attest::server::Session;
use vestibule_attest::websocket::PATH;
use vestibule_manifest::Protocol;
use vestibule_transport::lock;

use super::carrier::Carrier;
use super::{Opened, Worker};
use crate::App;
use crate::boxed::{BoxError, Io};
use crate::keys::KeySlot;
use crate::limits::{ClientSocket, Metered, Tracker};
use crate::server::client::{Client, Peer};
use crate::server::http_connection::UpgradeRoute;
use crate::server::ports::Port;
use crate::server::tls::Terms;

impl<A: App> Worker<A> {
    pub(super) async fn serve_browser_port<T: ClientSocket>(
        &self,
        mut io: Metered<T>,
        tracker: &Arc<Tracker>,
        port: &Port,
        slot: &KeySlot,
        client: Client,
    ) -> Result<(), BoxError> {
        let terms =
            Terms { slot, protocol: port.protocol, already_read: None, requires_stream: false };
        let begin = async {
            let first = io.read_u8().await?;
            // A request begins with its method, and TLS with a control character.
            if first.is_ascii_uppercase() {
                return Ok(Some(Outer::Plain(first, io)));
            }
            let terms = Terms { already_read: Some(first), ..terms };
            Ok(self.shake_hands(io, terms, client).await?.map(Outer::Tls))
        };
        let Some(outer) = self.in_time(tracker, pin!(begin)).await? else { return Ok(()) };
        let has_tls = matches!(outer, Outer::Tls(_));
        let (io, peer, session): (Box<dyn Io>, _, _) = match outer {
            // A stream gets no route, so none can be nested in it.
            Outer::Tls(opened @ Opened { is_stream: true, .. }) => {
                return self.serve_session(opened, tracker, terms).await;
            }
            Outer::Tls(Opened { io, peer, session, .. }) => (Box::new(io), peer, session),
            Outer::Plain(first, io) => {
                let (reader, writer) = split(io);
                let io = join(Cursor::new([first]).chain(reader), writer);
                (Box::new(io), Peer::anonymous(client), Session::plain())
            }
        };
        let route = Arc::new(Route {
            origins: port.browser_origins.clone(),
            is_only_route: !has_tls || port.protocol != Protocol::Http,
            accepted: Mutex::default(),
        });
        self.serve_http(io, tracker, peer, session, Some(route.clone())).await?;
        let Some(upgrade) = lock(&route.accepted).take() else { return Ok(()) };

        let io = Carrier::new(upgrade.await?, tracker.clone()).await;
        let tracker = self.state.limiter.admit_within(self.index, tracker);
        let io = Metered::new(io, tracker.clone(), !self.state.is_supervisor);
        self.serve_tls(io, &tracker, Terms { requires_stream: true, ..terms }, client).await
    }
}

/// How a connection has begun.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Outer<T: ClientSocket> {
    Tls(Opened<T>),
    /// A request's first byte, and the rest.
    Plain(u8, Metered<T>),
}

/// Answers one connection's request for the WebSocket.
struct Route {
    origins: Arc<[String]>,
    /// Without TLS, or on a port with `protocol: tcp`, no request reaches the app.
    is_only_route: bool,
    accepted: Mutex<Option<OnUpgrade>>,
}

impl UpgradeRoute for Route {
    fn serves(&self, path: &[u8]) -> bool {
        self.is_only_route || path == PATH.as_bytes()
    }

    fn answer(&self, head: Parts) -> Response<Bytes> {
        let mut request = Request::from_parts(head, ());
        // A browser always names the page's origin. Any other client could name what it liked.
        let is_listed = |origin| self.origins.iter().any(|listed| origin == listed);
        let (status, message) = match create_response(&request) {
            _ if request.uri().path() != PATH => (
                StatusCode::BAD_REQUEST,
                "this connection serves only the WebSocket; use an attested client\n",
            ),
            _ if !request.headers().get_all(ORIGIN).iter().all(is_listed) => {
                (StatusCode::FORBIDDEN, "this origin is not among the port's `browser_origins`\n")
            }
            Ok(response) if request.version() == Version::HTTP_11 => {
                *lock(&self.accepted) = request.extensions_mut().remove();
                return response.map(|()| Bytes::new());
            }
            _ => (StatusCode::BAD_REQUEST, "expected an upgrade to a WebSocket, over HTTP/1.1\n"),
        };
        let mut response = Response::new(message.into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        if request.version() < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
