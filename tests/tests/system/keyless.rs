//! Keyless TLS: sessions end in the proxy, under a key that stays in the enclave.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::Instant;

use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use test_support::client::{Connection, get, pattern};
use test_support::nginx::Nginx;
use test_support::process::{Process, Signal, output, shell, wait_for};
use vestibule_attest::client::{Challenger, Connector, Mode};
use vestibule_attest::{Nonce, Verifier};
use vestibule_transport::protocol::control::{Message, SignRequest};

use crate::common::{Proxy, policy};
use crate::simulation::Simulation;

const SIGNED: &str = r#"signatures_total{outcome="signed"}"#;

struct Keyless {
    simulation: Simulation,
    enclave: Process,
    proxy: Proxy,
    address: SocketAddr,
}

impl Keyless {
    /// Port 443 uses keyless TLS. `more` goes into its `tls` block.
    fn start(backend: impl std::fmt::Display, more: &str) -> Self {
        let simulation = Simulation::with_manifest(&format!(
            "  - listen_port: 443\n    tls: {{self_signed: [localhost], session_keys: outside, backend: '{backend}', {more}}}\n"
        ));
        let enclave = simulation.enclave("hello-world");
        let mut command = simulation.proxy_command();
        command.args(["--publish", "0:443", "--log-level", "debug"]);
        command.arg("--certificates").arg(simulation.file("certificates"));
        let proxy = Proxy::start_ready(&mut command);
        Self { address: proxy.process.tcp("ingress:443").unwrap(), simulation, enclave, proxy }
    }

    /// The script has the port in `$PORT`.
    fn shell(&self, script: &str) -> Result<String, String> {
        let mut shell = shell(script);
        shell.env("PORT", self.address.port().to_string());
        output(shell.current_dir(self.simulation.dir())).map_err(|error| error.to_string())
    }

    fn s_client(&self, flags: &str) -> Result<String, String> {
        let request = r"GET /small HTTP/1.0\r\n\r\n";
        self.shell(&format!(
            "printf '{request}' | openssl s_client -ign_eof -connect 127.0.0.1:$PORT {flags}"
        ))
    }
}

/// nginx on a Unix socket, with the files `small` and `large`.
fn nginx() -> (String, Process, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("small"), "from nginx").unwrap();
    std::fs::write(dir.path().join("large"), pattern(32_000_000)).unwrap();
    let socket = dir.path().join("nginx.sock");
    let address = format!("unix:{}", socket.display());
    let nginx = Nginx { server: &format!("listen {address};"), ..Nginx::default() };
    let [program, arguments @ ..] = nginx.configure(dir.path(), "nginx").unwrap();
    let nginx = Process::spawn(Command::new(program).args(arguments)).unwrap();
    wait_for("nginx to listen", || UnixStream::connect(&socket).ok()).unwrap();
    (address, nginx, dir)
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn each_full_handshake_takes_one_signature_and_a_resumed_one_takes_none() {
    let (backend, _nginx, _dir) = nginx();
    for (key_type, algorithm) in [("ecdsa", "ECDSA"), ("rsa", "RSA")] {
        let keyless = Keyless::start(&backend, &format!("key_type: {key_type}"));
        let signatures_for = |flags: &str, expected: &str| {
            let before = keyless.proxy.metric(SIGNED);
            let session = keyless.s_client(flags).unwrap();
            assert!(session.contains("from nginx") && session.contains(expected), "{session}");
            keyless.proxy.metric(SIGNED) - before
        };
        for version in ["-tls1_3", "-tls1_2", "-tls1_2 -no_ticket"] {
            let signed_by = format!("Peer signature type: {algorithm}");
            assert_eq!(signatures_for(&format!("{version} -sess_out session"), &signed_by), 1);
            assert_eq!(signatures_for(&format!("{version} -sess_in session"), "Reused"), 0);
        }
        // The server has no use for the first key share, and asks for another hello.
        assert_eq!(signatures_for("-tls1_3 -groups P-521:P-384", "secp384r1"), 1);
        assert_eq!(signatures_for("-tls1_2 -groups P-256", "prime256v1"), 1);
        assert!(keyless.s_client("-tls1_2 -cipher kRSA").is_err());

        keyless.shell("curl -fsSk --noproxy '*' -o large https://127.0.0.1:$PORT/large").unwrap();
        assert!(std::fs::read(keyless.simulation.file("large")).unwrap() == pattern(32_000_000));
    }
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn the_operators_ca_certifies_the_enclaves_request() {
    let (backend, _nginx, _dir) = nginx();
    let keyless = Keyless::start(backend, "key_type: rsa");
    keyless.proxy.wait_for_log("put its certificate chain in");
    let issue = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
        request=$(echo certificates/*.csr)
        cp ca.pem ${request%.csr}.pem";
    keyless.shell(issue).unwrap();
    keyless.proxy.wait_for_log("is for another key");
    let fetch = "curl -fsS --noproxy '*' --cacert ca.pem https://localhost:$PORT/small";
    assert!(keyless.shell(fetch).is_err());

    let issue = "request=$(echo certificates/*.csr)
        openssl x509 -req -in $request -CA ca.pem -CAkey ca.key -copy_extensions copy -out ${request%.csr}.pem";
    keyless.shell(issue).unwrap();
    keyless.proxy.wait_for_log("serving");
    assert_eq!(keyless.shell(fetch).unwrap(), "from nginx");
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn without_the_enclave_new_handshakes_fail_and_open_connections_go_on() {
    let (backend, _nginx, _dir) = nginx();
    let keyless = Keyless::start(backend, "");
    let script = r"{ until [ -e go ]; do sleep 0.05; done; printf 'GET /small HTTP/1.0\r\n\r\n'; } |
        openssl s_client -ign_eof -connect 127.0.0.1:$PORT";
    thread::scope(|scope| {
        let open = scope.spawn(|| keyless.shell(script));
        keyless.proxy.wait_for_metric(SIGNED, |signed| signed == 1);
        keyless.enclave.freeze().unwrap();
        let frozen = keyless.s_client("");
        keyless.enclave.signal(Signal::KILL).unwrap();
        keyless.proxy.wait_until_ready(false);
        let killed = keyless.s_client("");
        keyless.simulation.write("go", "");
        assert!(open.join().unwrap().unwrap().contains("from nginx"));

        // Neither ran into the time-out of the whole handshake.
        assert!(frozen.is_err() && killed.is_err());
        keyless.proxy.wait_for_log("did not answer");
        keyless.proxy.expect_errors("target", "unreachable", 1);
    });
}

/// A backend that answers each request with what `fetch` gives for its path.
fn relaying_backend(listener: TcpListener, fetch: impl Fn(&str) -> Vec<u8> + Send + 'static) {
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = fetch(head[0].split(' ').nth(1).unwrap());
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
            socket.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
}

#[tokio::main(flavor = "current_thread")]
async fn attested_body(connector: Connector, url: &str) -> Vec<u8> {
    let client = Client::builder(TokioExecutor::new()).build::<_, Empty<&[u8]>>(connector);
    let reply = client.get(url.parse().unwrap()).await.unwrap();
    reply.into_body().collect().await.unwrap().to_bytes().into()
}

#[tokio::test]
async fn a_parent_cannot_use_the_signer_to_pass_the_attested_client() {
    for (source, rule) in [(8080, "binds no TLS key"), (8443, "does not end in that enclave")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let keyless = Keyless::start(listener.local_addr().unwrap(), "");
        let policy = policy(keyless.simulation.dir());
        let plain = keyless.proxy.plain();
        let tls = keyless.proxy.tls();
        let connector = Connector::new(policy.clone());
        // The parent gets a true, fresh document for the client's nonce from another port.
        relaying_backend(listener, move |path| match source {
            8080 => get(plain, path).unwrap().body,
            _ => attested_body(connector.clone(), &format!("https://{tls}{path}")),
        });
        let uri = format!("https://{}", keyless.address).parse().unwrap();
        let mut client = Challenger::connect(&uri).await.unwrap();
        let reply = client.fetch(Mode::Plain, Nonce::random()).await.unwrap();
        let refusal = reply.verify(&Verifier::new(policy)).unwrap_err().to_string();
        assert!(refusal.contains(rule), "{refusal}");
    }
}

#[tokio::test]
async fn the_enclave_signs_only_handshakes_only_with_the_keyless_ports_key_and_only_so_often() {
    let keyless = Keyless::start("127.0.0.1:1", "signatures_per_second: 5");
    let uri = format!("https://{}", keyless.proxy.tls()).parse().unwrap();
    let reply = Challenger::connect(&uri).await.unwrap().fetch(Mode::Plain, Nonce::random()).await;
    let document = vestibule_attest::Document::parse_unverified(reply.unwrap().unverified_body());
    let purpose = document.unwrap().statement().unwrap().unwrap().purpose;
    let vestibule_attest::Purpose::Https { key: Some(attested) } = purpose else { panic!() };

    let mut control = keyless.simulation.control_stream(16).await;
    Message::SendOffers.write(&mut control).await.unwrap();
    let offer = loop {
        if let Message::Offer(offer) = Message::read(&mut control).await.unwrap().unwrap() {
            break offer;
        }
    };
    assert!(offer.port == 443 && offer.key != attested.0);
    let mut is_signed = async |port, key, message: &[u8]| {
        let request = SignRequest { port, key, scheme: offer.schemes[0], message: message.into() };
        Message::Sign(request).write(&mut control).await.unwrap();
        loop {
            if let Message::Signature(bytes) = Message::read(&mut control).await.unwrap().unwrap() {
                break !bytes.is_empty();
            }
        }
    };
    let handshake = [&[b' '; 64][..], b"TLS 1.3, server CertificateVerify\0", &[1; 32]].concat();
    assert!(is_signed(443, offer.key, &handshake).await);
    assert!(!is_signed(443, offer.key, b"any other message").await);
    assert!(!is_signed(443, attested.0, &handshake).await);
    assert!(!is_signed(8443, attested.0, &handshake).await);

    // The bound grows with the time taken, as the allowance does, so a slow machine meets it too.
    let start = Instant::now();
    let mut signed = 0;
    for _ in 0..200 {
        signed += u64::from(is_signed(443, offer.key, &handshake).await);
    }
    assert!(signed <= 5 * (start.elapsed().as_secs() + 2), "{signed} were signed");
}

#[test]
#[ignore = "needs python3"]
fn a_client_that_closes_with_no_alert_loses_no_byte_and_still_gets_its_reply() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let keyless = Keyless::start(listener.local_addr().unwrap(), "");
    let script = "import socket, ssl, sys
tls = ssl._create_unverified_context().wrap_socket(socket.create_connection(('127.0.0.1', sys.argv[1])))
tls.sendall(bytes(1000000))
socket.socket.shutdown(tls, socket.SHUT_WR)
assert tls.recv(100) == b'1000000'";
    let port = keyless.address.port().to_string();
    let mut client = Process::spawn(Command::new("python3").args(["-c", script, &port])).unwrap();
    let mut backend = Connection::accept(&listener).unwrap();
    // The backend reads only once the upload has piled up behind it.
    backend.socket().peek(&mut [0]).unwrap();
    client.wait_until_blocked().unwrap();
    keyless.proxy.process.wait_until_blocked().unwrap();
    let (upload, ending) = backend.rest();
    assert_eq!(ending, Ok(()));
    backend.send(upload.len().to_string()).unwrap();
    drop(backend);
    assert!(client.wait().unwrap().success());
    keyless.proxy.expect_errors("client", "reset", 0);
}
