//! dnsmasq as the DNS server of a [`namespace`](crate::namespace).

use std::process::Command;

use anyhow::Result;

use crate::process::Process;

/// Serves the records that `options` give, and logs each question. Other names do not exist.
pub fn start(options: &[&str]) -> Result<Process> {
    let mut command = Command::new("/usr/sbin/dnsmasq");
    command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--local=/#/"]);
    command.args(["--listen-address=127.0.0.1", "--bind-interfaces", "--log-queries"]);
    let server = Process::spawn(command.args(options))?;
    server.wait_for_log("read /etc/hosts")?;
    Ok(server)
}
