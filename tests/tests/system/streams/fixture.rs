//! A service with an HTTP app and a handler of streams, behind the proxy.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use axum::Router;
use axum::extract::{Request, WebSocketUpgrade, ws};
use axum::routing::get;
use enclave_runtime::{Builder, ClientCertificate, Manifest, Server, Stream};
use test_support::TIMEOUT;
use test_support::client::{Connection, pattern};
use test_support::process::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::service::{InterceptorLayer, Routes};
use vestibule_attest::client::Connector;

use crate::common::{Proxy, policy, vestibule};
use crate::simulation::Simulation;

/// Many times any window or buffer on the way.
pub(super) const BULK: usize = 12 << 20;

pub(super) const TCP_PORT: &str = "  - {listen_port: 7000, protocol: tcp}\n";

pub(super) const BROWSER_TCP_PORT: &str = "  - {listen_port: 7000, protocol: tcp, \
    tls: {self_signed: [localhost]}, browser_origins: ['https://app.test']}\n";

pub(super) struct Service {
    pub(super) proxy: Proxy,
    pub(super) server: Server,
    pub(super) simulation: Simulation,
    /// The requests that the app has had, and the commands that the handler has.
    served: Arc<AtomicUsize>,
    /// What the handler read after the command `listen`, and how that ended.
    heard: mpsc::Receiver<Heard>,
}

type Heard = (usize, Result<(), ErrorKind>);

impl Service {
    /// `more` has the ingresses beside the plain port 8080 and the attested port 8443.
    pub(super) fn start(more: &str) -> Self {
        let simulation = Simulation::with_manifest(more);
        let manifest = Manifest::load(simulation.file("enclaver.yaml")).unwrap();
        let served = Arc::<AtomicUsize>::default();
        let (report, heard) = mpsc::channel();
        let mut builder = runtime(&simulation);
        let mut publish = Vec::new();
        for ingress in &manifest.ingress()[2..] {
            publish.push(format!("--publish=0:{}", ingress.listen_port));
            if ingress.protocol == enclave_runtime::manifest::Protocol::Tcp {
                let served = served.clone();
                let report = report.clone();
                let handler = move |stream| handle(stream, served.clone(), report.clone());
                builder = builder.tcp(ingress.listen_port, handler);
            }
        }
        let server = builder.start(app(served.clone())).unwrap();
        let proxy = Proxy::start_ready(simulation.proxy_command().args(publish));
        Self { proxy, server, simulation, served, heard }
    }

    /// Where the proxy has published an ingress.
    pub(super) fn address(&self, port: u16) -> SocketAddr {
        self.proxy.process.tcp(&format!("ingress:{port}")).unwrap()
    }

    pub(super) fn served(&self) -> usize {
        self.served.load(SeqCst)
    }

    pub(super) fn heard(&self) -> Heard {
        self.heard.recv_timeout(TIMEOUT).unwrap()
    }

    pub(super) fn connector(&self) -> Connector {
        Connector::new(policy(self.simulation.dir()))
    }

    /// `vestibule-attest` in the simulation's folder, with its policy.
    pub(super) fn client(&self, args: &[&str]) -> Command {
        let mut command = vestibule("attest");
        command.args(args).args(["--policy=policy.yaml", "--allow-simulated", "--timeout=60s"]);
        command.current_dir(self.simulation.dir());
        command
    }

    pub(super) fn tunnel(&self, server: impl ToString, flags: &[&str]) -> Tunnel {
        let mut command = self.client(&["tunnel", "--listen=127.0.0.1:0", &server.to_string()]);
        Tunnel(Process::start(command.args(flags)).unwrap())
    }
}

pub(super) struct Tunnel(pub(super) Process);

impl Tunnel {
    pub(super) fn connect(&self) -> Connection {
        Connection::open(self.0.tcp("tunnel").unwrap()).unwrap()
    }
}

/// The exit status of a command, and all that it printed.
pub(super) fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
pub(super) fn expect_outcome(command: &mut Command, status: i32, evidence: &str) {
    let (actual, text) = outcome(command);
    assert!(actual == status && text.contains(evidence), "{actual}: {text}");
}

pub(super) fn runtime(simulation: &Simulation) -> Builder {
    let manifest = Manifest::load(simulation.file("enclaver.yaml")).unwrap();
    enclave_runtime::builder().simulate(simulation.dir()).manifest(manifest).plain(8080)
}

pub(super) fn app(served: Arc<AtomicUsize>) -> Router {
    let describe = async move |request: Request| {
        served.fetch_add(1, SeqCst);
        format!("{:?} from {}", request.version(), name(request.extensions().get()))
    };
    let flood = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            socket.send(ws::Message::binary(pattern(BULK))).await.unwrap();
        })
    };
    // tonic's own service, which answers only a caller whose address it knows.
    let has_address = InterceptorLayer::new(|request: tonic::Request<()>| {
        match request.remote_addr().is_some_and(|address| address.ip().is_loopback()) {
            true => Ok(request),
            false => Err(tonic::Status::unauthenticated("no address")),
        }
    });
    let grpc = Routes::new(tonic_health::server::health_reporter().1).into_axum_router();
    grpc.layer(has_address).route("/", get(describe)).route("/flood", get(flood))
}

fn name(certificate: Option<&ClientCertificate>) -> String {
    certificate.map_or("nobody".to_owned(), |certificate| certificate.subject().unwrap())
}

/// Greets the client, and then does what its first byte says.
async fn handle(
    mut stream: Stream,
    served: Arc<AtomicUsize>,
    report: mpsc::Sender<Heard>,
) -> io::Result<()> {
    stream.write_all(format!("hello, {}\n", name(stream.certificate())).as_bytes()).await?;
    stream.flush().await?;
    let command = stream.read_u8().await?;
    served.fetch_add(1, SeqCst);
    match command {
        b'e' => {
            let (mut reader, mut writer) = tokio::io::split(stream);
            // A careless handler: only the runtime can keep this echo from ending cleanly after a cut.
            let _ = tokio::io::copy(&mut reader, &mut writer).await;
        }
        b'b' => stream.write_all(&pattern(BULK)).await?,
        b'l' => {
            stream.shutdown().await?;
            let mut rest = Vec::new();
            let ending = stream.read_to_end(&mut rest).await;
            report.send((rest.len(), ending.map(drop).map_err(|error| error.kind()))).unwrap();
        }
        b'p' => panic!("the handler was told to"),
        _ => return Err(io::Error::other("an unknown command")),
    }
    Ok(())
}
