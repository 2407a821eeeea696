//! nginx, with the settings that Debian ships for sending files, one worker and no access log.

use std::net::TcpStream;

use anyhow::Result;
use test_support::nginx::Nginx;

use super::testbed::{Server, Testbed, run_line};

/// As large as nginx's own welcome page.
pub(super) fn page() -> String {
    "Served by nginx.\n".repeat(36)
}

/// Writes a configuration that serves the testbed's folder, and returns the command that runs it.
pub(super) fn configure(testbed: &Testbed<'_>, name: &str, listen: &[&str]) -> Result<[String; 7]> {
    if !testbed.file("cert.pem").exists() {
        testbed.write("index.html", page())?;
        run_line(
            testbed,
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
             -addext subjectAltName=DNS:files.test -keyout key.pem -out cert.pem",
        )?;
    }
    let listen: String = listen.iter().map(|address| format!("listen {address}; ")).collect();
    let http = "ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;";
    Ok(Nginx { server: &listen, http, master_process: true }.configure(&testbed.file(""), name)?)
}

/// Serves HTTP on port 80 and HTTPS on 443, outside any enclave.
pub(super) fn native(testbed: &Testbed<'_>, core: &str) -> Result<Server> {
    let [program, arguments @ ..] = configure(testbed, "native", &["80", "443 ssl"])?;
    let is_up = || TcpStream::connect("127.0.0.1:443").is_ok();
    Server::start(testbed.command(core, program).args(arguments), is_up)
}
