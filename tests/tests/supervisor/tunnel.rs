//! Programs that know nothing of attestation on both sides: the tunnel in front of the client, and
//! the supervisor in front of the server.

use std::io::ErrorKind::ConnectionReset;
use std::io::Read;
use std::net::Shutdown;

use test_support::client::Connection;
use test_support::process::{Process, output, wait_for, wait_until};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::common::TEST_BINARY;
use crate::testbed::{Testbed, accept, answer_bulk, check_bulk, expect, has_no_client, local};

const HTTP: &str =
    "ingress: [{listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}}]";
const TCP: &str = "ingress: [{listen_port: 443, forward_to: 8080, protocol: tcp, tls: {self_signed: [localhost]}}]";

/// The guide's commands, and the port on which the tunnel listens.
const GUIDE: &str = include_str!("../../../docs/guides/tunnel.md");
const TUNNEL: u16 = 9000;

fn tunnel(testbed: &Testbed, flags: &[&str]) -> Process {
    let mut command = testbed.command(TEST_BINARY);
    command.args(["attest", "tunnel", "--listen=127.0.0.1:9000", "localhost:443", "--timeout=60s"]);
    Process::start(command.args(["--policy=policy.yaml", "--allow-simulated"]).args(flags)).unwrap()
}

#[test]
#[ignore = "needs namespaces, curl and python3"]
fn curl_on_both_versions_and_urllib_reach_a_supervised_server() {
    let testbed = Testbed::new(HTTP);
    testbed.write("page", "attested");
    let _enclave = testbed.supervise("exec python3 -m http.server 8080");
    let _proxy = testbed.ready_proxy();
    let _tunnel = tunnel(&testbed, &[]);
    let curl = |flag| {
        testbed.shell(&format!("curl -sS {flag} -w ' %{{http_version}}' localhost:9000/page"))
    };
    assert_eq!(curl("--http1.1"), "attested 1.1");
    assert_eq!(curl("--http2-prior-knowledge"), "attested 2");
    assert_eq!(curl("--http2"), "attested 1.1");
    let script =
        "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:9000/page').read())";
    assert_eq!(output(testbed.command("python3").args(["-c", script])).unwrap(), "b'attested'\n");
}

#[test]
#[ignore = "needs namespaces, and Python with grpcio"]
fn grpcio_makes_every_kind_of_call_on_either_kind_of_port() {
    for manifest in [HTTP, TCP] {
        let testbed = Testbed::new(manifest);
        let python = std::env::var("VESTIBULE_TEST_PYTHON").unwrap_or("python3".into());
        testbed.write("peers.py", include_str!("grpc_peers.py"));
        let mut server = testbed.vestibule("init");
        let _enclave = Process::spawn(server.args(["--", &python, "peers.py", "serve"])).unwrap();
        let _proxy = testbed.ready_proxy();
        let _tunnel = tunnel(&testbed, &[]);
        let report = output(testbed.command(&python).args(["peers.py", "call-plain"]));
        assert_eq!(report.unwrap(), "all calls passed\n");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_websocket_works() {
    let testbed = Testbed::new(HTTP);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let _tunnel = tunnel(&testbed, &[]);
    let server = std::thread::spawn(move || {
        let mut socket = tungstenite::accept(accept(&listener).0.into_inner()).unwrap();
        let message = socket.read().unwrap();
        socket.send(message).unwrap();
    });
    let socket = Connection::open(local(TUNNEL)).unwrap().0.into_inner();
    let (mut socket, _) = tungstenite::client("ws://localhost/", socket).unwrap();
    socket.send(Message::text("hello")).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("hello"));
    server.join().unwrap();
}

#[test]
#[ignore = "needs namespaces and PostgreSQL"]
fn psql_queries_a_supervised_postgresql() {
    let testbed = Testbed::new(TCP);
    // PostgreSQL refuses to run as root, so a user namespace gives it another id.
    let _enclave = testbed.supervise(
        "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH
         as_nobody='unshare --map-user=65534 --map-group=65534'
         $as_nobody initdb -D database --no-sync --username=test --auth=trust >&2
         exec $as_nobody postgres -D database -h 127.0.0.1 -p 8080 -k ''",
    );
    let _proxy = testbed.ready_proxy();
    let _tunnel = tunnel(&testbed, &[]);
    let psql = |query: &str| {
        let mut psql = testbed.command("psql");
        output(psql.args(["postgresql://test@127.0.0.1:9000/postgres", "-XAtc", query]))
    };
    wait_for("PostgreSQL to recover", || psql("select 1").ok()).unwrap();
    let rows = psql("select n from generate_series(1, 200000) as n").unwrap();
    assert!(rows.lines().map(|row| row.parse::<u32>().unwrap()).eq(1..=200_000));
}

#[test]
#[ignore = "needs namespaces"]
fn a_program_speaks_first_and_each_end_and_reset_passes_both_ways() {
    let testbed = Testbed::new(TCP);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let _tunnel = tunnel(&testbed, &[]);
    let greeted = || {
        let mut client = Connection::open(local(TUNNEL)).unwrap();
        let program = accept(&listener);
        program.send("220 ready\r\n").unwrap();
        expect(&mut client, "220 ready\r\n");
        (client, program)
    };

    let (client, program) = greeted();
    check_bulk(client, || answer_bulk(program.0.into_inner()));
    let (mut client, mut program) = greeted();
    program.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.rest(), (Vec::new(), Ok(())));
    client.send("after its half-close").unwrap();
    drop(client);
    assert_eq!(program.rest(), (b"after its half-close".to_vec(), Ok(())));

    let (client, mut program) = greeted();
    client.abort();
    assert_eq!(program.rest().1, Err(ConnectionReset));
    let (mut client, program) = greeted();
    program.abort();
    assert_eq!(client.rest().1, Err(ConnectionReset));

    // The supervisor's blocked write gets the one report of this reset, and its read sees an end.
    for _ in 0..10 {
        let (mut client, program) = greeted();
        client.socket().set_nonblocking(true).unwrap();
        while client.send([0; 1 << 16]).is_ok() {}
        client.socket().set_nonblocking(false).unwrap();
        program.abort();
        assert_eq!(client.0.read(&mut [0]).map_err(|error| error.kind()), Err(ConnectionReset));
    }

    // A client that writes to a program which has left must find that out.
    let (client, program) = greeted();
    drop(program);
    wait_until("a write to fail", || client.send("anybody?").is_err()).unwrap();
    // The tunnel's check at its start was no client of the program's.
    assert!(has_no_client(&listener));
}

#[test]
#[ignore = "needs namespaces, curl and openssl"]
fn a_program_learns_the_certificate_from_a_header_that_no_client_can_forge() {
    let testbed = Testbed::new("");
    testbed.shell(
        GUIDE
            .split("```sh\n")
            .find(|block| block.starts_with("openssl"))
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    );
    let authority = std::fs::read_to_string(testbed.file("ca.pem")).unwrap();
    let manifest = format!(
        "version: v1\nname: test\ningress:
  - {{listen_port: 443, forward_to: 8080, tls: {{self_signed: [localhost], client_ca: {authority:?}}}}}
  - {{listen_port: 444, forward_to: 8081, tls: {{self_signed: [localhost]}}}}"
    );
    testbed.write("enclaver.yaml", manifest);
    let (guarded, enclave, _proxy) = testbed.serve(8080);
    let open = enclave.listen(8081);
    let _tunnel = tunnel(&testbed, &["--cert=client.pem", "--key=client.key", "--share-cert"]);
    let header = testbed.shell(
        "printf 'Client-Cert: :%s:' $(openssl x509 -in client.pem -outform der | base64 -w0)",
    );

    let forged = "-H Client-Cert::Zm9yZ2Vk: -H Client_Cert::Zm9yZ2Vk: -H Client-Cert-Chain::Zm9yZ2Vk: -H Connection:client-cert";
    let certificate_headers = |listener, target: &str| {
        let mut curl = testbed.command("curl");
        let _curl = Process::spawn(curl.args(forged.split(' ')).args(target.split(' '))).unwrap();
        let head = accept(listener).read_head().unwrap();
        Vec::from_iter(
            head.lines().filter(|line| line.to_lowercase().contains("cert")).map(str::to_owned),
        )
    };
    assert_eq!(certificate_headers(&guarded, "localhost:9000"), [&*header]);
    let direct = "-k --http1.1 --cert client.pem --key client.key https://localhost";
    assert_eq!(certificate_headers(&guarded, direct), [header]);
    assert_eq!(certificate_headers(&open, "-k --http1.1 https://localhost:444"), [""; 0]);
    assert_eq!(testbed.shell("curl -sk -o /dev/null -w '%{http_code}' https://localhost"), "403");
    assert!(has_no_client(&guarded));
}
