//! TLS and HTTP/2 against a server that we did not write.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;
use test_support::process::{Process, wait_for};

use crate::program::{Finished, run};
use crate::servers::free_port;

/// nginx, with TLS 1.2 alone, a certificate for `localhost`, and a log of its requests.
struct Nginx {
    _process: Process,
    port: u16,
    folder: TempDir,
}

impl Nginx {
    fn start(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        fs::write(folder.path().join("cert.pem"), own.cert.pem()).unwrap();
        fs::write(folder.path().join("key.pem"), own.signing_key.serialize_pem()).unwrap();
        let http = "log_format brief '$connection $server_protocol $ssl_protocol';
            ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2;";
        let server = &format!(
            "listen 127.0.0.1:{port} ssl http2; access_log log brief; {settings} return 200 ok;"
        );
        let nginx = test_support::nginx::Nginx { server, http, master_process: false };
        let [program, arguments @ ..] = nginx.configure(folder.path(), "nginx").unwrap();
        let process = Process::spawn(Command::new(program).args(arguments)).unwrap();
        wait_for("nginx", || TcpStream::connect(("127.0.0.1", port)).ok())
            .unwrap_or_else(|_| panic!("nginx did not start: {}", process.log()));
        Self { _process: process, port, folder }
    }

    fn load(&self, host: &str, args: &str) -> Finished {
        let args = args.replace("CA", &format!("{}/cert.pem", self.folder.path().display()));
        run(&format!(
            "http https://{host}/ --connect tcp:127.0.0.1:{} --expect-body ok {args}",
            self.port
        ))
    }

    /// The log's lines, once there are `count` of them. nginx writes each after its reply.
    fn log(&self, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.folder.path().join("log")).unwrap();
        wait_for("the log", || (read().lines().count() >= count).then_some(())).unwrap();
        read().lines().map(String::from).collect()
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_certificate_is_checked_unless_told_otherwise_and_tls_1_2_works() {
    let nginx = Nginx::start("");
    nginx.load("localhost", "-n 1").failed(1, "UnknownIssuer");
    nginx.load("other.example", "-n 1 --ca CA").failed(1, "not valid for name");
    nginx.load("localhost", "-n 1 --ca CA").succeeded();
    nginx.load("other.example", "-n 1 -i").succeeded();
    let log = nginx.log(2);
    assert!(log.len() == 2 && log.iter().all(|line| line.ends_with("HTTP/1.1 TLSv1.2")), "{log:?}");
}

#[test]
#[ignore = "needs nginx"]
fn streams_share_their_connection() {
    let nginx = Nginx::start("http2_max_concurrent_streams 3;");
    nginx.load("localhost", "--http2 -n 200 -c 1 --streams 8 -i").succeeded();
    let log = nginx.log(200);
    assert!(log.len() == 200 && log.iter().all(|line| *line == log[0]), "{log:?}");
    assert!(log[0].contains("HTTP/2.0"));
}

#[test]
#[ignore = "needs nginx"]
fn a_server_that_retires_its_connections_answers_each_request_once() {
    let nginx = Nginx::start("keepalive_requests 25;");
    nginx.load("localhost", "--http2 -n 300 -c 2 --streams 4 --threads 2 -i").succeeded();
    assert_eq!(nginx.log(300).len(), 300);
}
