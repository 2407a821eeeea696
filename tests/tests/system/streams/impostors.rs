//! What a parent can put in front of a client. None of it may get a byte of the client's request.

use std::io::ErrorKind::ConnectionReset;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rustls::sign::SingleCertAndKey;
use test_support::process::wait_until;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use vestibule_attest::client::danger;
use vestibule_attest::server::TlsKey;
use vestibule_attest::stream::ALPN;

use super::fixture::{Service, Tunnel, expect_outcome};

const HTTP1: &[u8] = b"http/1.1";
const REQUEST: &str = "GET / HTTP/1.1\r\nhost: a\r\nx: secret\r\n\r\n";

/// A public address, and whatever the parent does with its connections.
pub(super) struct Parent {
    pub(super) address: SocketAddr,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    /// The connections take turns at these.
    conducts: Mutex<Vec<Conduct>>,
    /// All that clients have said inside the parent's own TLS.
    overheard: Mutex<Vec<u8>>,
    /// The enclave's answers to the last client that was relayed.
    recorded: Mutex<Vec<u8>>,
    has_seen_certificate: Mutex<bool>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Conduct {
    /// Passes the bytes to this address.
    Pass(SocketAddr),
    /// Ends TLS with its own key and this ALPN name, and relays over a session of its own.
    Relay(&'static [u8], SocketAddr),
    /// Ends TLS, and plays back the recorded answers.
    Replay(&'static [u8]),
    /// Drops the connection, as the proxy does when no enclave is ready.
    TurnAway,
}

impl Parent {
    pub(super) fn start(conduct: Conduct) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            conducts: vec![conduct].into(),
            overheard: Mutex::default(),
            recorded: Mutex::default(),
            has_seen_certificate: false.into(),
        });
        let for_task = shared.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut conducts = for_task.conducts.lock().unwrap();
                tokio::spawn(for_task.clone().serve(client, conducts[0]));
                conducts.rotate_left(1);
            }
        });
        Self { address, shared, _runtime: runtime }
    }

    pub(super) fn turn_to(&self, conducts: &[Conduct]) {
        *self.shared.conducts.lock().unwrap() = conducts.to_vec();
    }

    pub(super) fn has_seen_certificate(&self) -> bool {
        *self.shared.has_seen_certificate.lock().unwrap()
    }

    fn overheard(&self) -> String {
        String::from_utf8_lossy(&self.shared.overheard.lock().unwrap()).into_owned()
    }
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        mut client: TcpStream,
        conduct: Conduct,
    ) -> std::io::Result<()> {
        let (alpn, enclave) = match conduct {
            Conduct::Pass(address) => {
                let mut server = TcpStream::connect(address).await?;
                return copy_bidirectional(&mut client, &mut server).await.map(drop);
            }
            Conduct::TurnAway => return client.set_zero_linger(),
            Conduct::Relay(alpn, enclave) => (alpn, Some(enclave)),
            Conduct::Replay(alpn) => (alpn, None),
        };
        let client = own_tls(alpn).accept(client).await?;
        *self.has_seen_certificate.lock().unwrap() |=
            client.get_ref().1.peer_certificates().is_some();
        let (mut from_client, mut to_client) = tokio::io::split(client);
        let Some(enclave) = enclave else {
            let answer = self.recorded.lock().unwrap().clone();
            let mut heard = vec![0; 1];
            from_client.read_exact(&mut heard).await?;
            to_client.write_all(&answer).await?;
            let _ = from_client.read_to_end(&mut heard).await;
            self.overheard.lock().unwrap().extend(heard);
            return Ok(());
        };
        let socket = TcpStream::connect(enclave).await?;
        let (server, _) =
            danger::handshake(socket, "localhost".try_into().unwrap(), alpn).await.unwrap();
        let (from_server, to_server) = tokio::io::split(server);
        self.recorded.lock().unwrap().clear();
        tokio::try_join!(
            tap(from_client, to_server, &self.overheard),
            tap(from_server, to_client, &self.recorded)
        )
        .map(drop)
    }
}

async fn tap(
    mut source: impl AsyncReadExt + Unpin,
    mut sink: impl AsyncWriteExt + Unpin,
    record: &Mutex<Vec<u8>>,
) -> std::io::Result<()> {
    let mut buffer = [0; 8192];
    while let count @ 1.. = source.read(&mut buffer).await? {
        record.lock().unwrap().extend(&buffer[..count]);
        sink.write_all(&buffer[..count]).await?;
    }
    sink.shutdown().await
}

/// It asks for a certificate, and takes one of the test's authority.
fn own_tls(alpn: &[u8]) -> tokio_rustls::TlsAcceptor {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(super::authority::AUTHORITY.der().clone()).unwrap();
    let clients =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = TlsKey::generate(&["localhost".to_owned()]).unwrap().certified();
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![alpn.to_vec()];
    Arc::new(config).into()
}

/// Sends the request, and expects a reset and one more line with `evidence` in the tunnel's log.
#[track_caller]
pub(super) fn expect_reset(tunnel: &Tunnel, evidence: &str) {
    let count = || tunnel.0.log().matches(evidence).count();
    let before = count();
    let mut connection = tunnel.connect();
    let ending = connection.send(REQUEST).map_err(|error| error.kind()).map(|()| connection.rest());
    assert!(
        matches!(&ending, Err(ConnectionReset)) || ending == Ok((Vec::new(), Err(ConnectionReset))),
        "{ending:?}"
    );
    wait_until(evidence, || count() > before).unwrap();
}

#[test]
fn a_relay_with_its_own_key_and_a_replay_get_no_request_on_either_path() {
    let service = Service::start("");
    let enclave = service.address(8443);
    let parent = Parent::start(Conduct::Pass(enclave));
    let tunnel = service.tunnel(parent.address, &[]);
    let url = format!("https://{}/secret", parent.address);
    for alpn in [ALPN, HTTP1] {
        for conduct in [Conduct::Relay(alpn, enclave), Conduct::Replay(alpn)] {
            parent.turn_to(&[conduct]);
            expect_reset(&tunnel, "refused (proof)");
            expect_outcome(&mut service.client(&["request", &url]), 1, "refused (proof)");
        }
    }
    let overheard = parent.overheard();
    assert!(overheard.contains("GET /attestation") && !overheard.contains("secret"), "{overheard}");
    assert_eq!(service.served(), 0);

    parent.turn_to(&[Conduct::Pass(enclave)]);
    assert_eq!(tunnel.connect().get("/").unwrap().status, 200);
}

#[test]
fn only_http1_falls_back_and_never_with_a_named_ingress() {
    let service = Service::start("");
    let parent = Parent::start(Conduct::Relay(HTTP1, service.address(8443)));
    let url = format!("https://{}/", parent.address);
    for flag in ["--http2", "--ingress=8443"] {
        expect_outcome(&mut service.client(&["request", &url, flag]), 1, "does not offer attested");
    }
    assert_eq!(parent.overheard(), "");
}

#[test]
fn an_enclave_with_other_pcrs_gets_no_request_on_either_path() {
    let service = Service::start("");
    // Under the same root, so that only the PCRs differ.
    service.simulation.rewrite_manifest("# another image\n");
    let accepted = std::fs::read_to_string(service.simulation.file("policy.yaml")).unwrap();
    let served = Arc::<std::sync::atomic::AtomicUsize>::default();
    let other = super::fixture::runtime(&service.simulation).cid(17);
    let _other = other.start(super::fixture::app(served.clone())).unwrap();
    service.simulation.write("policy.yaml", &accepted);
    let other_proxy = service.simulation.ready_proxy(&["--cid=17"]);

    let parent = Parent::start(Conduct::Pass(service.address(8443)));
    let tunnels = [&[][..], &["--no-batch"]].map(|flags| service.tunnel(parent.address, flags));
    parent.turn_to(&[Conduct::Pass(other_proxy.tls())]);
    tunnels.iter().for_each(|tunnel| expect_reset(tunnel, "refused (pcr)"));
    assert_eq!(served.load(std::sync::atomic::Ordering::SeqCst), 0);
}

#[test]
fn another_ingress_gets_no_request_on_either_path() {
    let service = Service::start(
        "  - {listen_port: 9443, tls: {self_signed: [localhost]}}\n  - {listen_port: 9444, tls: {self_signed: [b.test]}}\n",
    );
    let parent = Parent::start(Conduct::Pass(service.address(9443)));
    let named = service.tunnel(parent.address, &["--ingress=9443"]);
    // `/attestation` names no port, so there the server name has to tell them apart.
    let by_name = service.tunnel(format!("localhost:{}", parent.address.port()), &["--no-batch"]);
    parent.turn_to(&[Conduct::Pass(service.address(9444))]);
    expect_reset(&named, "refused (ingress)");
    expect_reset(&by_name, "does not serve that host name");

    // Neither the port that is dialled nor a name selects one.
    let url = format!("https://{}/", parent.address);
    expect_outcome(&mut service.client(&["request", &url]), 1, "with --ingress");
    assert_eq!(service.served(), 0);
}

#[test]
fn a_named_ingress_is_checked_even_where_the_enclave_has_only_one() {
    let service = Service::start("");
    let url = format!("https://{}/", service.address(8443));
    expect_outcome(
        &mut service.client(&["request", &url, "--ingress=443"]),
        1,
        "refused (ingress)",
    );
    assert_eq!(service.served(), 0);
}

#[test]
fn a_keyless_port_gets_no_request_on_either_path() {
    // The parent can put anything behind a keyless port. Here it is the enclave's own plain port.
    let backend = Parent::start(Conduct::TurnAway);
    let keyless = |port, alpn| {
        let backend = backend.address;
        format!(
            "  - {{listen_port: {port}, tls: {{self_signed: [k.test], session_keys: outside, backend: '{backend}', alpn: [{alpn}]}}}}\n"
        )
    };
    let service = Service::start(
        &(keyless(441, "") + &keyless(442, "http/1.1") + &keyless(443, "vestibule/1")),
    );
    backend.turn_to(&[Conduct::Pass(service.address(8080))]);
    let parent = Parent::start(Conduct::Pass(service.address(8443)));
    let tunnel = service.tunnel(parent.address, &[]);
    for (port, evidence) in
        [(441, "does not offer attested"), (442, "refused (proof)"), (443, "refused (format)")]
    {
        parent.turn_to(&[Conduct::Pass(service.address(port))]);
        expect_reset(&tunnel, evidence);
    }
    assert_eq!(service.served(), 0);
}
