//! `deploy/kubernetes` against a real control plane, and its container's command in simulation.

mod cluster;
mod disruptions;
mod launch;
mod wiring;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use vestibule_manifest::Manifest;

use self::cluster::Cluster;
use self::wiring::Objects;
use crate::cargo::{Built, workspace};
use crate::packages;

/// Edits that break the manifests, each with words that its refusal must have.
const FAULTS: [(&str, &str, &str); 9] = [
    // The server finds these.
    ("readinessProbe:", "readynessProbe:", "readynessProbe"),
    ("maxSurge: 1", "maxSurge: 0", "may not be 0"),
    ("nitro_enclaves: \"1\"", "nitro_enclaves: 500m", "must be an integer"),
    // The server accepts these, and our own checks find them.
    ("name: hello-world\n  type: Load", "name: other\n  type: Load", "misses the pods"),
    ("targetPort: https", "targetPort: web", "no port \"web\""),
    ("port: admin", "port: sync", "does not ask the admin port"),
    ("name: hello-world-sync", "name: peers", "no headless Service"),
    ("--log-format=json", "--create-keys", "new lineage"),
    ("GracePeriodSeconds: 120", "GracePeriodSeconds: 30", "would be killed"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Take vestibule-proxy, vestibule-image and a hello-world with key sync, from here [default: build them]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[("busybox", "busybox-static"), ("openssl", "openssl")])?;
    let programs = match &options.programs {
        Some(dir) => dir.canonicalize().with_context(|| format!("no {}", dir.display()))?,
        None => Built::release()?.path("vestibule-proxy")?.with_file_name(""),
    };
    let manifest = Manifest::load(source().join("enclaver.yaml"))?;
    let objects = check_on_a_cluster(&manifest)?;
    launch::check(&programs, &objects, &manifest)
}

fn check_on_a_cluster(manifest: &Manifest) -> Result<Objects> {
    let cluster = Cluster::start()?;
    let yaml = cluster.kubectl(&["kustomize", &source().to_string_lossy()])?;
    // Even a dry run needs its namespace.
    cluster.apply(&std::fs::read_to_string(source().join("namespace.yaml"))?, &[])?;

    for (good, bad, expected) in FAULTS {
        ensure!(yaml.contains(good), "the manifests have no `{good}` to break");
        let accepted = cluster.apply(&yaml.replace(good, bad), &["--dry-run=server"]);
        match accepted.and_then(|list| Objects::new(list).check(manifest)) {
            Err(refusal) if refusal.to_string().contains(expected) => println!("refused {bad:?}"),
            Err(refusal) => return Err(refusal.context(format!("`{bad}` got the wrong refusal"))),
            Ok(()) => bail!("`{bad}` was accepted"),
        }
    }

    let objects = Objects::new(cluster.apply(&yaml, &[])?);
    println!("{} accepts the manifests, strictly and with no warning", cluster.version()?);
    objects.check(manifest)?;
    println!("their selectors, ports, probes and time limits agree, also with enclaver.yaml");
    disruptions::check(&cluster)?;
    Ok(objects)
}

fn source() -> PathBuf {
    workspace().join("deploy/kubernetes")
}

/// Distinct loopback ports, for programs that cannot pick their own.
fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let mut ports = [0; N];
    let mut held = Vec::new();
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}
