//! Programs that we did not write, against ours.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use test_support::process::{Process, Signal, output, wait_for};

use crate::stack::Simulation;
use test_support::client::{Connection, pattern, sha256};

#[test]
#[ignore = "needs curl"]
fn curl_works_over_http_1_and_2() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let (file, bytes) = (simulation.file("body"), pattern(5_000_000));
    let (tls, plain) = (format!("https://{}", proxy.tls()), format!("http://{}", proxy.plain()));
    for (base, flag, version) in [
        (&tls, "--http1.1", "1.1"),
        (&tls, "--http2", "2"),
        (&plain, "--http2-prior-knowledge", "2"),
    ] {
        let curl = |path: &str| {
            let mut curl = Command::new("curl");
            curl.args([
                "-fsSk",
                "--noproxy",
                "*",
                flag,
                "-w",
                " %{http_version}",
                &format!("{base}{path}"),
            ]);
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
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let shell = |script: String| {
        output(Command::new("sh").args(["-ec", &script]).current_dir(simulation.dir())).unwrap()
    };
    for version in ["-tls1_2", "-tls1_3"] {
        let request = r"GET /hello-world HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n";
        let session = shell(format!(
            "printf '{request}' | openssl s_client {version} -ign_eof -connect {} | tee session",
            proxy.tls()
        ));
        assert!(session.contains("hello world"), "{session}");
    }
    shell("openssl x509 -in session -pubkey -noout | openssl pkey -pubin -outform der | openssl sha256 -binary >key".into());
    shell(format!(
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
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    for base in [format!("http://{}", proxy.plain()), format!("https://{}", proxy.tls())] {
        let url = format!("{base}/hello-world");
        let report =
            output(Command::new("wrk").args(["-t1", "-c50", "-d2s", "--timeout", "30s", &url]))
                .unwrap();
        assert!(
            !report.contains("errors")
                && !report.contains("Non-2xx")
                && !report.contains(" 0 requests"),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs socat"]
fn socat_works_in_front_of_the_runtime() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let listen = format!("TCP-LISTEN:{},bind=127.0.0.1,reuseaddr,fork", address.port());
    let connect = format!("UNIX-CONNECT:{}", simulation.file("16-8443.sock").display());
    let _socat = Process::spawn(Command::new("socat").args([listen, connect])).unwrap();
    wait_for("socat to listen", || TcpStream::connect(address).ok()).unwrap();
    assert!(
        crate::apps::attested_get(simulation.dir(), address, "/hello-world")
            .ends_with("hello world")
    );
}

#[test]
#[ignore = "needs strace"]
fn no_system_call_toward_vsock_exceeds_the_cap_on_either_side() {
    let simulation = Simulation::new();
    let (enclave, links, raw) =
        (simulation.enclave("hello-world"), simulation.proxy(), simulation.forwarder());
    let traces = [&enclave, &links.process, &raw.process].map(|process| {
        let file = simulation.file(&format!("trace-{}", process.id()));
        let mut strace = Command::new("strace");
        // A file for each thread, so that no line is split, with each socket's kind shown.
        strace
            .args(["-ff", "-yy", "-s0", "-e", "trace=write,writev,sendto,sendmsg,splice", "-o"])
            .arg(&file);
        let strace = Process::spawn(strace.args(["-p", &process.id().to_string()])).unwrap();
        wait_for("strace to attach", || strace.log().contains("attached").then_some(())).unwrap();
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
        let calls = output(Command::new("sh").args(["-c", r#"cat "$0".*"#]).arg(file)).unwrap();
        let toward_vsock = calls.lines().filter(|call| call.contains("<UNIX"));
        let sizes =
            toward_vsock.filter_map(|call| call.rsplit_once(" = ")?.1.parse::<usize>().ok());
        assert_eq!(sizes.max(), Some(28 * 1024));
    }
}
