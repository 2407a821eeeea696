//! nginx, with the settings that Debian ships for sending files, one worker and no access log.

use anyhow::Result;

use super::stage::{Server, Stage, run_line};

/// As large as nginx's own welcome page.
pub(super) fn page() -> String {
    "Served by nginx.\n".repeat(36)
}

/// Writes a configuration that serves the stage's folder, and returns the command that runs it.
pub(super) fn configure(stage: &Stage<'_>, name: &str, listen: &[&str]) -> Result<[String; 7]> {
    if !stage.file("cert.pem").exists() {
        stage.write("index.html", page())?;
        run_line(
            stage,
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
             -addext subjectAltName=DNS:files.test -keyout key.pem -out cert.pem",
        )?;
    }
    let listen: String = listen.iter().map(|address| format!("listen {address}; ")).collect();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|kind| format!("{kind}_temp_path scratch; ")).concat();
    let file = format!("{name}.conf");
    stage.write(
        &file,
        format!(
            "daemon off; pid {name}.pid; events {{ worker_connections 4096; }}
            http {{
                sendfile on; tcp_nopush on; access_log off; keepalive_requests 10000000; {folders}
                ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                server {{ {listen} root .; }}
            }}"
        ),
    )?;
    let prefix = stage.file("").display().to_string();
    Ok(["nginx", "-e", "stderr", "-p", &prefix, "-c", &file].map(str::to_owned))
}

/// Serves HTTP on port 80 and HTTPS on 443, outside any enclave.
pub(super) fn native(stage: &Stage<'_>, core: &str) -> Result<Server> {
    let [program, arguments @ ..] = configure(stage, "native", &["80", "443 ssl"])?;
    Server::listening(stage.command(core, program).args(arguments), "127.0.0.1:443")
}
