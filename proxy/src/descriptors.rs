//! How the descriptor limit is shared out, so that clients at their limit leave enough for the rest.

use std::fs;

use vestibule_manifest::Manifest;
use vestibule_transport::MAX_PIPES;

use crate::error::Error;
use crate::options::Options;

const PER_PIPE: usize = 2;

/// The links to one enclave. The least and the most are twice what it can ask for, as some may be retiring.
const MIN_LINKS: usize = 2;
const MAX_LINKS: usize = 256;

/// The most enclaves that Nitro runs on one instance.
const MAX_NAMED_ENCLAVES: usize = 4;

const MIN_ADMIN_CONNECTIONS: usize = 4;
const MAX_ADMIN_CONNECTIONS: usize = 256;

/// The listeners' spare, a client that is being reset, an admin connection that is evicting
/// another, and two files that are being read.
const SHORT_LIVED: usize = 5;
/// A call of nitro-cli: its lock, two outputs with their copies, and what spawning takes.
const FOR_NITRO_CLI: usize = 8;
/// The handover socket, and a connection each to a predecessor and a successor.
const FOR_HANDOVER: usize = 3;

/// What the proxy has to hold descriptors for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Those that are open already, and those that do not depend on the load.
    fixed: usize,
    workers: usize,
    enclaves: usize,
    per_connection: usize,
    connections: usize,
}

/// How many of each may be open at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shares {
    pub(crate) connections: usize,
    pub(crate) admin_connections: usize,
    pub(crate) pipes: usize,
    /// From one worker to one enclave.
    pub(crate) links: usize,
}

impl Demand {
    /// Call it once the workers have started, and before any listener or link opens.
    pub(crate) fn measure(
        args: &Options,
        manifest: &Manifest,
        workers: usize,
        listeners: usize,
    ) -> Self {
        // Without /proc: the standard streams and the signals' pipe, and four for each runtime and
        // each event loop. With it, the listing holds one of its own.
        let open = fs::read_dir("/proc/self/fd")
            .map_or(5 + 4 * (2 * workers + 1), |listing| listing.count() - 1);
        let mut fixed = open + listeners + SHORT_LIVED;
        if args.handover.is_some() {
            fixed += listeners + FOR_HANDOVER;
        }
        let mut enclaves = args.cid.len();
        if !args.enclave_name.is_empty() {
            fixed += FOR_NITRO_CLI;
            enclaves += MAX_NAMED_ENCLAVES;
        }
        let is_raw = !args.forward.is_empty();
        let has_keyless = manifest.ingress().iter().any(|ingress| ingress.keyless().is_some());
        let has_target = is_raw || has_keyless;
        Self {
            fixed,
            workers,
            enclaves: if is_raw { 0 } else { enclaves.max(1) },
            per_connection: 1 + usize::from(has_target) + usize::from(args.has_egress(manifest)),
            connections: args.limits.max_connections as usize,
        }
    }

    /// Each use gets the least that it works with. Of the rest, links may have an eighth, the admin
    /// port and pipes a sixteenth each, and clients all that is left.
    pub(crate) fn share(&self, limit: u64) -> Result<Shares, Error> {
        let available = usize::try_from(limit).unwrap_or(usize::MAX);
        let mut shares = Shares {
            connections: 1,
            admin_connections: MIN_ADMIN_CONNECTIONS,
            pipes: 0,
            links: MIN_LINKS.div_ceil(self.workers),
        };
        let needed = self.total(&shares);
        let rest = available.checked_sub(needed).ok_or(Error::DescriptorLimit { limit, needed })?;

        let more_links = (rest / 8).checked_div(self.per_round_of_links()).unwrap_or(0);
        shares.links =
            MAX_LINKS.div_ceil(self.workers).max(MIN_LINKS).min(shares.links + more_links);
        shares.admin_connections = MAX_ADMIN_CONNECTIONS.min(MIN_ADMIN_CONNECTIONS + rest / 16);
        shares.pipes = MAX_PIPES.min(rest / 16 / PER_PIPE);
        let more_connections = (available - self.total(&shares)) / self.per_connection;
        shares.connections = self.connections.min(1 + more_connections);
        Ok(shares)
    }

    fn total(&self, shares: &Shares) -> usize {
        self.fixed
            + shares.connections * self.per_connection
            + shares.admin_connections
            + shares.pipes * PER_PIPE
            + shares.links * self.per_round_of_links()
    }

    /// What one link from each worker to each enclave takes.
    fn per_round_of_links(&self) -> usize {
        self.workers * self.enclaves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEMAND: Demand =
        Demand { fixed: 25, workers: 2, enclaves: 3, per_connection: 2, connections: 65_536 };

    #[test]
    fn every_limit_is_used_up_and_never_passed() {
        assert!(matches!(DEMAND.share(36), Err(Error::DescriptorLimit { needed: 37, .. })));
        for limit in 37..20_000 {
            let total = DEMAND.total(&DEMAND.share(limit).unwrap()) as u64;
            assert!((limit - 1..=limit).contains(&total), "{total} of {limit}");
        }
    }

    #[test]
    fn an_ample_limit_restricts_nothing() {
        for limit in [262_144, u64::MAX] {
            let Shares { connections, admin_connections, pipes, links } =
                DEMAND.share(limit).unwrap();
            assert_eq!([connections, admin_connections, pipes, links], [65_536, 256, 96, 128]);
        }
    }
}
