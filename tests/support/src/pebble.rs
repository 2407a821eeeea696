//! Let's Encrypt's test CA, on loopback.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{Process, output, shell, wait_for};

/// A running CA. It validates every challenge anew.
#[derive(Debug)]
pub struct Pebble {
    process: Process,
    port: u16,
    root: String,
    dir: TempDir,
}

impl Pebble {
    /// Serves on `port` and is managed on the next, looks for TLS-ALPN-01's answers on `challenge_port`, and issues
    /// certificates that last for `seconds`.
    pub fn start(port: u16, challenge_port: u16, seconds: u32) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let dir = folder.path();
        let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let certify = format!(
            "openssl req -x509 {new_key} -subj /CN=root -keyout root.key -out root.pem
            openssl req -x509 {new_key} -subj /CN=localhost -CA root.pem -CAkey root.key \
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
                -keyout pebble.key -out pebble.pem"
        );
        output(shell(&certify).current_dir(dir))?;
        let configuration = serde_json::json!({"pebble": {
            "listenAddress": format!("127.0.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{}", port + 1),
            "certificate": "pebble.pem",
            "privateKey": "pebble.key",
            "tlsPort": challenge_port,
            "certificateValidityPeriod": seconds,
            "profiles": {"default": {"validityPeriod": seconds}},
        }});
        fs::write(dir.join("pebble.json"), configuration.to_string())?;

        // It logs to standard output.
        let mut pebble = shell("exec pebble -strict -config pebble.json >&2");
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]);
        // By default it refuses a twentieth of all nonces, at random.
        pebble.env("PEBBLE_WFE_NONCEREJECT", "0");
        let process = Process::spawn(pebble.current_dir(dir))?;
        wait_for("pebble to listen", || TcpStream::connect(("127.0.0.1", port)).ok())?;
        Ok(Self { process, port, root: fs::read_to_string(dir.join("root.pem"))?, dir: folder })
    }

    /// The manifest's `acme` block for this CA.
    pub fn manifest_block(&self) -> String {
        let Self { port, root, .. } = self;
        format!("acme: {{directory: 'https://localhost:{port}/dir', roots: {root:?}}}\n")
    }

    /// Runs a script beside its TLS files: `root.pem`, `pebble.pem` and `pebble.key`.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = shell(script);
        command.current_dir(&self.dir);
        command
    }

    /// How many certificates it has issued.
    pub fn issued(&self) -> usize {
        self.process.log().matches("Issued certificate serial").count()
    }
}
