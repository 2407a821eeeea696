//! TLS servers on loopback: a simulated enclave, and whatever a test puts in its place.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{HandshakeKind, ServerConfig};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use vestibule_attest::nsm::{Measured, Nsm};
use vestibule_attest::server::{Endpoint, PATH, Session, TlsKey};
use vestibule_attest::{Policy, danger};

/// These servers have no attested streams, so their clients fall back to `/attestation`.
const HTTP1: &[u8] = b"http/1.1";

pub(crate) fn tls_key() -> TlsKey {
    TlsKey::generate(&["localhost".to_owned()]).unwrap()
}

/// A simulated enclave's endpoint and key, not yet on any socket.
#[derive(Clone)]
pub(crate) struct Enclave {
    dir: Arc<TempDir>,
    pub(crate) endpoint: Endpoint,
    pub(crate) key: TlsKey,
}

impl Enclave {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let nsm = Nsm::simulate(dir.path(), &Measured::new(b"app", b"")).unwrap();
        let endpoint = Endpoint::start(nsm, Some(b"claim".to_vec())).unwrap();
        Self { dir: Arc::new(dir), endpoint, key: tls_key() }
    }

    pub(crate) fn policy_path(&self) -> PathBuf {
        self.dir.path().join("policy.yaml")
    }

    pub(crate) fn policy(&self) -> Policy {
        danger::policy_from_file(self.policy_path()).unwrap()
    }

    pub(crate) async fn serve(&self) -> Server {
        let enclave = self.clone();
        Server::start(self.key.clone(), move |request, session| {
            enclave.clone().answer(request, session)
        })
        .await
    }

    /// Serves documents, a 404 at `/missing`, and elsewhere an echo that ends the connection if asked.
    pub(crate) async fn answer(self, request: Request<Bytes>, session: Session) -> Response<Bytes> {
        let (head, body) = request.into_parts();
        let response = match head.uri.path() {
            PATH => return self.endpoint.respond(&head.method, &head.uri, &session).await,
            "/missing" => Response::builder().status(404),
            "/close" => Response::builder().header("connection", "close"),
            _ => Response::builder(),
        };
        let echo =
            format!("{} {} {:?} {body:?}", head.method, head.uri, head.headers.get("x-echo"));
        response.body(echo.into()).unwrap()
    }
}

pub(crate) struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    config: Mutex<Arc<ServerConfig>>,
    handshakes: Mutex<Vec<HandshakeKind>>,
    paths: Mutex<Vec<String>>,
}

impl Server {
    /// Presents `key`, and tells `answer` that each session used it.
    pub(crate) async fn start<F>(
        key: TlsKey,
        answer: impl Fn(Request<Bytes>, Session) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Bytes>> + Send,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared {
            config: Mutex::new(config(key.certified(), HTTP1)),
            handshakes: Mutex::default(),
            paths: Mutex::default(),
        });
        let server = Self { address: listener.local_addr().unwrap(), shared: Arc::clone(&shared) };
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let shared = Arc::clone(&shared);
                let key = key.clone();
                let answer = answer.clone();
                tokio::spawn(async move {
                    tcp.set_nodelay(true).unwrap();
                    let config = Arc::clone(&shared.config.lock().unwrap());
                    let Ok(tls) = TlsAcceptor::from(config).accept(tcp).await else { return };
                    shared.handshakes.lock().unwrap().extend(tls.get_ref().1.handshake_kind());
                    let session = Session::tls(&key, tls.get_ref().1);
                    let service = service_fn(|request: Request<Incoming>| async {
                        shared.paths.lock().unwrap().push(request.uri().path().to_owned());
                        let (head, body) = request.into_parts();
                        let request =
                            Request::from_parts(head, body.collect().await.unwrap().to_bytes());
                        Ok::<_, Infallible>(answer(request, session.clone()).await.map(Full::new))
                    });
                    drop(http1::Builder::new().serve_connection(TokioIo::new(tls), service).await);
                });
            }
        });
        server
    }

    /// From now on, new connections end at `key` while the answers stay the same: a man in the middle.
    pub(crate) fn present(&self, key: Arc<CertifiedKey>) {
        *self.shared.config.lock().unwrap() = config(key, HTTP1);
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.address)
    }

    pub(crate) fn uri(&self, path: &str) -> Uri {
        self.url(path).parse().unwrap()
    }

    /// The path of every request so far.
    pub(crate) fn paths(&self) -> Vec<String> {
        self.shared.paths.lock().unwrap().clone()
    }

    pub(crate) fn handshakes(&self) -> Vec<HandshakeKind> {
        self.shared.handshakes.lock().unwrap().clone()
    }
}

/// It offers resumption, as rustls does by default.
pub(crate) fn config(key: Arc<CertifiedKey>, protocol: &[u8]) -> Arc<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let resolver = Arc::new(SingleCertAndKey::from(key));
    let mut config = builder.unwrap().with_no_client_auth().with_cert_resolver(resolver);
    config.alpn_protocols = vec![protocol.to_vec()];
    Arc::new(config)
}
