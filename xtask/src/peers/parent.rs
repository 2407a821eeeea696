//! What runs on the parent's core for one contender: our proxy or tunnel, a peer, or nothing.

use std::net::{SocketAddr, TcpStream};

use anyhow::Result;
use test_support::process::Process;

use super::contenders::Contender;
use super::cpu::{PARENT_CORE, pinned};
use super::enclave::{Enclave, free_address, spawn_until};
use super::relays::Peer;
use super::workload::Workload;
use crate::cargo::Built;

pub(super) struct Parent {
    /// Where clients connect.
    pub(super) address: SocketAddr,
    pub(super) process: Option<Process>,
}

impl Parent {
    pub(super) fn start(
        built: &Built,
        enclave: &Enclave,
        contender: Contender,
        workload: Workload,
    ) -> Result<Self> {
        let dir = &enclave.dir;
        let port = Enclave::port(contender);
        let proxy = |args: &[String], role: &str| {
            let mut proxy = pinned(PARENT_CORE, built.path("vestibule-proxy")?);
            let process = Process::start(proxy.args(["--simulate", dir]).args(args))?;
            Ok(Self { address: process.tcp(role)?, process: Some(process) })
        };
        match contender {
            Contender::Direct => Ok(Self { address: enclave.direct, process: None }),
            Contender::Links(driver)
            | Contender::LinksToUnix(driver)
            | Contender::Unattested(driver) => {
                let mut args = enclave.publish();
                args.push(format!("--driver={driver}"));
                proxy(&args, &format!("ingress:{port}"))
            }
            Contender::Raw => {
                proxy(&[format!("--forward=tcp:127.0.0.1:0=vsock:16:{port}")], "forward")
            }
            Contender::Tunnel => {
                let mut tunnel = pinned(PARENT_CORE, built.path("vestibule-attest")?);
                tunnel.args(["tunnel", "--listen=127.0.0.1:0", &enclave.socket(contender)]);
                let process = Process::start(tunnel.args(enclave.attestation(contender)))?;
                Ok(Self { address: process.tcp("tunnel")?, process: Some(process) })
            }
            _ => {
                let address = free_address()?;
                let target = &enclave.socket(contender);
                let mut command = Peer { contender, workload, address, target, dir }.command()?;
                let process = spawn_until(&mut command, || TcpStream::connect(address).is_ok())?;
                Ok(Self { address, process: Some(process) })
            }
        }
    }
}
