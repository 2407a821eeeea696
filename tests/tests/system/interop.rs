//! Programs that we did not write, against ours.

use std::net::TcpStream;
use std::process::Command;

use test_support::client::{Connection, pattern, sha256};
use test_support::port::ReservedPort;
use test_support::process::{Process, Signal, output, shell, wait_for};

use crate::clients::attested_get;
use crate::simulation::Simulation;

#[test]
#[ignore = "needs curl"]
fn curl_works_over_http_1_and_2() {
    let (simulation, _enclave, proxy) = Simulation::start("hello-world");
    let file = simulation.file("body");
    let bytes = pattern(5_000_000);
    let tls = format!("https://{}", proxy.tls());
    let plain = format!("http://{}", proxy.plain());
    for (base, flag, version) in [
        (&tls, "--http1.1", "1.1"),
        (&tls, "--http2", "2"),
        (&plain, "--http2-prior-knowledge", "2"),
    ] {
        let curl = |path: &str| {
            let mut curl = Command::new("curl");
            curl.args(["-fsSk", "--noproxy", "*", flag, "-w", " %{http_version}"]);
            curl.arg(format!("{base}{path}"));
            curl
        };
        assert_eq!(output(&mut curl("/hello-world")).unwrap(), format!("hello world {version}"));
        output(curl("/bytes/5000000").arg("-o").arg(&file)).unwrap();
        assert!(std::fs::read(&file).unwrap() == bytes);
        let hash = output(curl("/sha256").arg("--data-binary").arg(format!("@{}", file.display())))
            .unwrap();
        assert_eq!(hash, format!("{} {version}", sha256(&bytes)));
    }
}

#[test]
#[ignore = "needs openssl and curl"]
fn the_key_that_openssl_sees_is_the_key_in_the_document() {
    let (simulation, _enclave, proxy) = Simulation::start("hello-world");
    let run = |script: String| output(shell(&script).current_dir(simulation.dir())).unwrap();
    for version in ["-tls1_2", "-tls1_3"] {
        let request = r"GET /hello-world HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n";
        let session = run(format!(
            "printf '{request}' | openssl s_client {version} -ign_eof -connect {} | tee session",
            proxy.tls()
        ));
        assert!(session.contains("hello world"), "{session}");
    }
    run("openssl x509 -in session -pubkey -noout | openssl pkey -pubin -outform der | openssl sha256 -binary >key".into());
    run(format!(
        "curl -fsSk --noproxy '*' -o document https://{}/attestation?nonce={}",
        proxy.tls(),
        "5a".repeat(20)
    ));
    let [key, document] =
        ["key", "document"].map(|name| std::fs::read(simulation.file(name)).unwrap());
    let document = vestibule_attest::Document::parse_unverified(&document).unwrap();
    assert!(document.user_data().unwrap().windows(32).any(|window| window == key));
    assert_eq!(document.nonce(), Some(&[0x5a; 20][..]));
}

#[test]
#[ignore = "needs wrk"]
fn wrk_sees_no_error() {
    for scheme in ["http", "https"] {
        let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
        let address = if scheme == "http" { proxy.plain() } else { proxy.tls() };
        let script =
            format!("exec wrk -t1 -c50 -d10m --timeout 1m {scheme}://{address}/hello-world >&2");
        let mut wrk = Process::spawn(&mut shell(&script)).unwrap();
        proxy.wait_for_metric(r#"enclave_requests_total{cid="16"}"#, |count| count >= 2000);
        wrk.signal(Signal::INT).unwrap();
        assert!(wrk.wait().unwrap().success());
        let report = wrk.log();
        assert!(report.contains(" requests in "), "{report}");
        assert!(!report.contains("errors") && !report.contains("Non-2xx"), "{report}");
    }
}

#[test]
#[ignore = "needs socat"]
fn socat_works_in_front_of_the_runtime() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let reserved = ReservedPort::new().unwrap();
    let address = reserved.address;
    let listen = format!("TCP-LISTEN:{},bind=127.0.0.1,reuseaddr,fork", address.port());
    let connect = format!("UNIX-CONNECT:{}", simulation.file("16-8443.sock").display());
    let _socat = Process::spawn(Command::new("socat").args([listen, connect])).unwrap();
    wait_for("socat to listen", || TcpStream::connect(address).ok()).unwrap();
    assert!(attested_get(simulation.dir(), address, "/hello-world").ends_with("hello world"));
}

#[test]
#[ignore = "needs strace"]
fn no_system_call_toward_vsock_exceeds_the_cap_on_either_side() {
    let (simulation, enclave, links) = Simulation::start("hello-world");
    let raw = simulation.forwarder(16, &[]);
    let traces = [&enclave, &links.process, &raw.process].map(|process| {
        let file = simulation.file(&format!("trace-{}", process.id()));
        let mut strace = Command::new("strace");
        // A file for each thread, so that no line is split, with each socket's kind shown.
        strace
            .args(["-ff", "-yy", "-s0", "-e", "trace=write,writev,sendto,sendmsg,splice", "-o"])
            .arg(&file);
        let strace = Process::spawn(strace.args(["-p", &process.id().to_string()])).unwrap();
        strace.wait_for_log("attached").unwrap();
        (strace, file)
    });
    for proxy in [&links, &raw] {
        let mut connection = Connection::open(proxy.plain()).unwrap();
        let bytes = connection.get("/bytes/4000000").unwrap().body;
        assert_eq!(connection.post("/sha256", &bytes).unwrap().text(), sha256(&pattern(4_000_000)));
    }
    for (mut strace, file) in traces {
        strace.signal(Signal::INT).unwrap();
        strace.wait().unwrap();
        let calls = output(shell(r#"cat "$0".*"#).arg(file)).unwrap();
        let toward_vsock = calls.lines().filter(|call| call.contains("<UNIX"));
        let sizes =
            toward_vsock.filter_map(|call| call.rsplit_once(" = ")?.1.parse::<usize>().ok());
        assert_eq!(sizes.max(), Some(28 * 1024));
    }
}
