//! The two servers that a gate compares, and how they are brought up for a round.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use crate::client::{Request, Target, Url};
use crate::commands::options::{Dialer, Endpoint, Route};
use crate::error::{Context, Error};
use crate::stack::{self, Mode, Service, Stack};

const PORT: &str = "{port}";
const DEFAULT_URL: &str = "http://127.0.0.1:{port}/";

/// How long a command's server has to give its first reply.
const START_TIMEOUT: Duration = Duration::from_secs(25);

pub(super) const BASE: usize = 0;
pub(super) const CANDIDATE: usize = 1;

/// One server as the user gave it. Either text may have `{port}` in it.
pub(super) struct Side {
    endpoint: String,
    command: Option<String>,
    path: Option<String>,
    /// What it is asked for if it is a bare address.
    usual: Url,
}

pub(super) struct Pair {
    pub(super) names: [&'static str; 2],
    /// Without them, the sides are the direct and the full path to our own hello-world.
    pub(super) sides: Option<[Side; 2]>,
    pub(super) dialer: Dialer,
    /// Whether the base is a server outside any enclave, to which a policy does not apply.
    pub(super) base_is_direct: bool,
    pub(super) path: Option<String>,
    pub(super) workers: usize,
}

/// Two servers that answer. Dropping it stops those that were started.
pub(super) struct Servers {
    pub(super) targets: [Target; 2],
    _services: Vec<(usize, Service)>,
    _stack: Option<Stack>,
}

impl Side {
    pub(super) fn new(
        endpoint: Option<&str>,
        command: Option<&str>,
        path: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let has_port = |text: Option<&str>| text.is_some_and(|text| text.contains(PORT));
        let Some(url) = endpoint.or(command.map(|_| DEFAULT_URL)) else {
            return Ok(None);
        };
        if has_port(Some(url)) != has_port(command) {
            return Err(Error::unusable(
                "write {port} in a command where its server's port goes, \
                 or else give the fixed URL that it serves",
            ));
        }
        let [command, path] = [command, path].map(|text| text.map(String::from));
        Ok(Some(Self { endpoint: url.into(), command, path, usual: Url::hello_world() }))
    }

    /// Has a side that is a bare address serve the other's URL, so that both do the same work.
    pub(super) fn share_url(sides: &mut [Self; 2], base_is_direct: bool) -> Result<(), Error> {
        let [base, candidate] = sides;
        let of_base = base.resolve(1)?.url;
        let of_candidate = candidate.resolve(1)?.url;
        base.usual = if base_is_direct { of_candidate.without_tls() } else { of_candidate };
        candidate.usual = of_base;
        Ok(())
    }

    pub(super) fn resolve(&self, port: u16) -> Result<Route, Error> {
        let endpoint = self.endpoint.replace(PORT, &port.to_string()).parse::<Endpoint>();
        let endpoint = endpoint.cannot(format_args!("use {}", self.endpoint))?;
        endpoint.resolve(&self.usual, self.path.as_deref())
    }

    /// The command or else the URL, for the report.
    pub(super) fn description(&self) -> &str {
        self.command.as_ref().unwrap_or(&self.endpoint)
    }
}

impl Pair {
    /// Starts every command anew, in either order, so that no process's luck lasts beyond a round.
    pub(super) fn start(&self, request: &Request) -> Result<Servers, Error> {
        let Some(sides) = &self.sides else {
            let stack = Stack::start(Mode::Simulation, self.workers)?;
            let [full, _, direct] = stack.targets(self.path.as_deref(), self.dialer.version);
            return Ok(Servers { targets: [direct, full], _services: vec![], _stack: Some(stack) });
        };
        let ports = free_ports().cannot("find free ports")?;
        let dial_base = if self.base_is_direct { Dialer::ordinary } else { Dialer::enclave };
        let base = sides[BASE].resolve(ports[BASE])?;
        let candidate = sides[CANDIDATE].resolve(ports[CANDIDATE])?;
        let targets = [dial_base(&self.dialer, base), self.dialer.enclave(candidate)];
        let mut services = Vec::new();
        for index in super::either_order() {
            if let Some(command) = &sides[index].command {
                let command = command.replace(PORT, &ports[index].to_string());
                services.push((index, Service::start(&command, &targets[index])?));
            }
        }
        // The base first: if neither starts, that is not the candidate's fault.
        services.sort_by_key(|(index, _)| *index);
        for (index, service) in &mut services {
            stack::first_reply(&targets[*index], request, Some(service), START_TIMEOUT)
                .map_err(|error| self.attribute(*index, error))?;
        }
        Ok(Servers { targets, _services: services, _stack: None })
    }

    /// Names the side that failed. A broken base is a fault of the set-up, and not the candidate's.
    pub(super) fn attribute(&self, side: usize, error: Error) -> Error {
        let message = format!("{}: {error}", self.names[side]);
        match error {
            Error::Failed(_) if side == CANDIDATE => Error::Failed(message),
            _ => Error::Unusable(message),
        }
    }
}

fn free_ports() -> io::Result<[u16; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let first = bind()?;
    let second = bind()?;
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
