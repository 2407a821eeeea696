//! The peers that relay TCP to the enclave in the proxy's place.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::contenders::Contender;
use super::cpu::{PARENT_CORE, pinned};
use super::workload::Workload;
use crate::packages;

const KIB: usize = 1024;

const NGINX_STREAM_MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

/// One peer, set up for one kind of work with the sizes that served it best there.
pub(super) struct Peer<'a> {
    pub(super) contender: Contender,
    pub(super) workload: Workload,
    pub(super) address: SocketAddr,
    /// The Unix socket that stands for the enclave's VSOCK port, or a tunnel's server.
    pub(super) target: &'a str,
    pub(super) dir: &'a str,
}

impl Peer<'_> {
    pub(super) fn command(&self) -> Result<Command> {
        match self.contender {
            Contender::Socat => socat(self),
            Contender::Nginx => nginx(self),
            _ => haproxy(self),
        }
    }

    fn buffer(&self) -> usize {
        match self.workload {
            workload if workload.is_bulk() => 256 * KIB,
            Workload::BesideDownloads | Workload::BesideUploads => 64 * KIB,
            _ => 16 * KIB,
        }
    }

    /// For pipes, and for the send buffer toward the app.
    fn kernel_buffer(&self) -> usize {
        match self.workload {
            workload if workload.is_bulk() => 1024 * KIB,
            _ => 128 * KIB,
        }
    }

    fn write_config(&self, text: String) -> Result<PathBuf> {
        let file = PathBuf::from(format!("{}/{:?}.conf", self.dir, self.contender));
        std::fs::write(&file, text)?;
        Ok(file)
    }
}

fn socat(peer: &Peer<'_>) -> Result<Command> {
    let mut socat = pinned(PARENT_CORE, "socat");
    socat.arg(format!("-b{}", peer.buffer()));
    let ip = peer.address.ip();
    let port = peer.address.port();
    socat.arg(format!("TCP-LISTEN:{port},bind={ip},fork,nodelay,backlog=4096"));
    socat.arg(format!("UNIX-CONNECT:{},sndbuf={}", peer.target, peer.kernel_buffer()));
    Ok(socat)
}

fn haproxy(peer: &Peer<'_>) -> Result<Command> {
    let splice = match peer.contender {
        Contender::HaproxySplice if peer.workload.uploads() => "option splice-request",
        Contender::HaproxySplice => "option splice-response",
        _ => "",
    };
    let server = match peer.workload.is_tunnelled() {
        true => format!("{} ssl verify none", peer.target),
        false => format!("unix@{}", peer.target),
    };
    let buffer = peer.buffer();
    let kernel_buffer = peer.kernel_buffer();
    let config = peer.write_config(format!(
        "global
            nbthread 1
            maxconn 4000
            tune.bufsize {buffer}
            tune.pipesize {kernel_buffer}
            tune.sndbuf.server {kernel_buffer}
        listen enclave
            mode tcp
            timeout connect 5s
            timeout client 1m
            timeout server 1m
            option tcp-smart-accept
            option tcp-smart-connect
            {splice}
            bind {}
            server enclave {server}\n",
        peer.address,
    ))?;
    let mut haproxy = pinned(PARENT_CORE, packages::find("haproxy")?);
    haproxy.args(["-db", "-f"]).arg(config);
    Ok(haproxy)
}

fn nginx(peer: &Peer<'_>) -> Result<Command> {
    let config = peer.write_config(format!(
        "load_module {NGINX_STREAM_MODULE};
        daemon off;
        master_process off;
        pid {}/nginx.pid;
        error_log stderr;
        events {{ worker_connections 8192; multi_accept on; }}
        stream {{
            server {{ listen {} backlog=4096; proxy_buffer_size {}; proxy_pass unix:{}; }}
        }}\n",
        peer.dir,
        peer.address,
        peer.buffer(),
        peer.target,
    ))?;
    let mut nginx = pinned(PARENT_CORE, packages::find("nginx")?);
    nginx.args(["-e", "stderr", "-c"]).arg(config);
    Ok(nginx)
}
