//! TLS that ends in the proxy, under a key that stays in the enclave.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use test_support::client::{get, pattern};
use test_support::process::{Process, Signal, output, wait_for};
use vestibule_attest::client::{Challenger, Connector, Mode};
use vestibule_attest::{Nonce, Verifier, danger};
use vestibule_transport::protocol::control::{Message, SignRequest};

use crate::stack::{Proxy, Simulation};

const SIGNED: &str = r#"signatures_total{outcome="signed"}"#;

struct Outside {
    simulation: Simulation,
    enclave: Process,
    proxy: Proxy,
    address: SocketAddr,
}

impl Outside {
    /// Port 443 has its session keys outside. `more` goes into its `tls` block.
    fn start(backend: impl std::fmt::Display, more: &str) -> Self {
        let simulation = Simulation::with_manifest(&format!(
            "  - listen_port: 443\n    tls: {{self_signed: [localhost], session_keys: outside, backend: '{backend}', {more}}}\n"
        ));
        let enclave = simulation.enclave("hello-world");
        let mut command = simulation.proxy_command();
        command.args(["--publish", "0:443", "--certificates"]).arg(simulation.file("certificates"));
        let proxy = Proxy::start(&mut command);
        proxy.wait_until_ready(true);
        Self { address: proxy.process.tcp("ingress:443").unwrap(), simulation, enclave, proxy }
    }

    /// The script has the port in `$PORT`.
    fn shell(&self, script: &str) -> Result<String, String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("PORT", self.address.port().to_string());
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
    let (root, socket) = (dir.path().display(), dir.path().join("nginx.sock"));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {root};")).concat();
    let configuration = format!(
        "daemon off; master_process off; pid {root}/pid; events {{}}
        http {{ access_log off; {temporary} server {{ listen unix:{root}/nginx.sock; root {root}; }} }}"
    );
    for (name, contents) in [
        ("nginx.conf", configuration.into_bytes()),
        ("small", b"from nginx".into()),
        ("large", pattern(32_000_000)),
    ] {
        std::fs::write(dir.path().join(name), contents).unwrap();
    }
    let mut nginx = Command::new("/usr/sbin/nginx");
    let nginx =
        Process::spawn(nginx.args(["-e", "stderr", "-c"]).arg(dir.path().join("nginx.conf")));
    wait_for("nginx", || socket.exists().then_some(())).unwrap();
    (format!("unix:{}", socket.display()), nginx.unwrap(), dir)
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn each_full_handshake_takes_one_signature_and_a_resumed_one_takes_none() {
    let (backend, _nginx, _dir) = nginx();
    for (key_type, algorithm) in [("ecdsa", "ECDSA"), ("rsa", "RSA")] {
        let outside = Outside::start(&backend, &format!("key_type: {key_type}"));
        let signatures_for = |flags: &str, expected: &str| {
            let before = outside.proxy.metric(SIGNED);
            let session = outside.s_client(flags).unwrap();
            assert!(session.contains("from nginx") && session.contains(expected), "{session}");
            outside.proxy.metric(SIGNED) - before
        };
        for version in ["-tls1_3", "-tls1_2", "-tls1_2 -no_ticket"] {
            let signed_by = format!("Peer signature type: {algorithm}");
            assert_eq!(signatures_for(&format!("{version} -sess_out session"), &signed_by), 1);
            assert_eq!(signatures_for(&format!("{version} -sess_in session"), "Reused"), 0);
        }
        // The server has no use for the first key share, and asks for another hello.
        assert_eq!(signatures_for("-tls1_3 -groups P-521:P-384", "secp384r1"), 1);
        assert_eq!(signatures_for("-tls1_2 -groups P-256", "prime256v1"), 1);
        assert!(outside.s_client("-tls1_2 -cipher kRSA").is_err());

        outside.shell("curl -fsSk --noproxy '*' -o large https://127.0.0.1:$PORT/large").unwrap();
        assert!(std::fs::read(outside.simulation.file("large")).unwrap() == pattern(32_000_000));
    }
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn the_operators_ca_certifies_the_enclaves_request() {
    let (backend, _nginx, _dir) = nginx();
    let outside = Outside::start(backend, "key_type: rsa");
    outside.proxy.wait_for_log("put its certificate chain in");
    let issue = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
        request=$(echo certificates/*.csr)
        cp ca.pem ${request%.csr}.pem";
    outside.shell(issue).unwrap();
    outside.proxy.wait_for_log("is for another key");
    let fetch = "curl -fsS --noproxy '*' --cacert ca.pem https://localhost:$PORT/small";
    assert!(outside.shell(fetch).is_err());

    let issue = "request=$(echo certificates/*.csr)
        openssl x509 -req -in $request -CA ca.pem -CAkey ca.key -copy_extensions copy -out ${request%.csr}.pem";
    outside.shell(issue).unwrap();
    outside.proxy.wait_for_log("serving");
    assert_eq!(outside.shell(fetch).unwrap(), "from nginx");
}

#[test]
#[ignore = "needs nginx, curl and openssl"]
fn without_the_enclave_new_handshakes_fail_and_open_connections_go_on() {
    let (backend, _nginx, _dir) = nginx();
    let outside = Outside::start(backend, "");
    let script = r"{ until [ -e go ]; do sleep 0.05; done; printf 'GET /small HTTP/1.0\r\n\r\n'; } |
        openssl s_client -ign_eof -connect 127.0.0.1:$PORT";
    thread::scope(|scope| {
        let open = scope.spawn(|| outside.shell(script));
        outside.proxy.wait_for_metric(SIGNED, |signed| signed == 1);
        for signal in [Signal::STOP, Signal::KILL] {
            outside.enclave.signal(signal).unwrap();
            let (start, outcome) = (Instant::now(), outside.s_client(""));
            // The proxy's own limit on a handshake is 10 s.
            assert!(outcome.is_err() && start.elapsed() < Duration::from_secs(8));
        }
        std::fs::write(outside.simulation.file("go"), "").unwrap();
        assert!(open.join().unwrap().unwrap().contains("from nginx"));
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

#[tokio::test]
async fn a_parent_cannot_use_the_signer_to_pass_the_attested_client() {
    for (source, rule) in [(8080, "binds no TLS key"), (8443, "does not end in that enclave")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let outside = Outside::start(listener.local_addr().unwrap(), "");
        let policy = danger::policy_from_file(outside.simulation.file("policy.yaml")).unwrap();
        let (plain, tls, connector) =
            (outside.proxy.plain(), outside.proxy.tls(), Connector::new(policy.clone()));
        // The parent gets a true, fresh document for the client's nonce from another port.
        relaying_backend(listener, move |path| match source {
            8080 => get(plain, path).unwrap().body,
            _ => tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(async {
                    let client = Client::builder(TokioExecutor::new())
                        .build::<_, Empty<&[u8]>>(connector.clone());
                    let reply = client.get(format!("https://{tls}{path}").parse().unwrap()).await;
                    reply.unwrap().into_body().collect().await.unwrap().to_bytes().into()
                }),
        });
        let uri = format!("https://{}", outside.address).parse().unwrap();
        let mut client = Challenger::connect(&uri).await.unwrap();
        let reply = client.fetch(Mode::Plain, Nonce::random()).await.unwrap();
        let refusal = reply.verify(&Verifier::new(policy)).unwrap_err().to_string();
        assert!(refusal.contains(rule), "{refusal}");
    }
}

#[tokio::test]
async fn the_enclave_signs_only_handshakes_only_with_the_outside_key_and_only_so_often() {
    let outside = Outside::start("127.0.0.1:1", "signatures_per_second: 5");
    let uri = format!("https://{}", outside.proxy.tls()).parse().unwrap();
    let reply = Challenger::connect(&uri).await.unwrap().fetch(Mode::Plain, Nonce::random()).await;
    let document = vestibule_attest::Document::parse_unverified(reply.unwrap().unverified_body());
    let purpose = document.unwrap().statement().unwrap().unwrap().purpose;
    let vestibule_attest::Purpose::Https { key: Some(attested) } = purpose else { panic!() };

    let mut control = outside.simulation.control_stream(16).await;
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

    let (start, mut signed) = (Instant::now(), 0);
    for _ in 0..200 {
        signed += u64::from(is_signed(443, offer.key, &handshake).await);
    }
    assert!(signed <= 5 * (start.elapsed().as_secs() + 2), "{signed} were signed");
}

#[test]
#[ignore = "needs python3"]
fn a_client_that_closes_with_no_alert_loses_no_byte_and_still_gets_its_reply() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let outside = Outside::start(listener.local_addr().unwrap(), "");
    thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        thread::sleep(Duration::from_millis(300));
        let count = std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
        write!(socket, "{count}").unwrap();
    });
    let client = "import os, socket, ssl
tls = ssl._create_unverified_context().wrap_socket(socket.create_connection(('127.0.0.1', os.environ['PORT'])))
tls.sendall(bytes(1000000))
socket.socket.shutdown(tls, socket.SHUT_WR)
print(tls.recv(100).decode())";
    assert_eq!(outside.shell(&format!("python3 -c \"{client}\"")).unwrap(), "1000000\n");
    assert_eq!(outside.proxy.errors("client", "reset"), 0);
}
