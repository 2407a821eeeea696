//! The three ways to one service: through the proxy, straight over VSOCK, and as a plain server.

use clap::Args;

use super::{ConnectionOptions, Endpoint, ServerOptions};
use crate::client::{Target, Url};
use crate::error::Error;
use crate::load::Plan;
use crate::report::{Environment, Platform};
use crate::stack::{Mode, Stack};

pub(crate) const PATHS: [&str; 3] = ["full", "no proxy", "direct"];

#[derive(Debug, Args)]
#[command(next_help_heading = "The paths [default: start hello-world and the proxy in simulation]")]
#[command(mut_arg("simulate", |arg| arg.requires("full").conflicts_with("environment")))]
#[command(mut_arg("environment", |arg| arg.requires("full")))]
pub(crate) struct Paths {
    /// The proxy's ingress: a URL, or an address such as tcp:127.0.0.1:8443
    #[arg(long, value_name = "TARGET", requires_all = ["no_proxy", "direct"])]
    full: Option<Endpoint>,
    /// The enclave's own port, such as vsock:16:8443
    #[arg(long, value_name = "TARGET", requires_all = ["full", "direct"])]
    no_proxy: Option<Endpoint>,
    /// The same service outside any enclave, such as tcp:127.0.0.1:8000
    #[arg(long, value_name = "TARGET", requires_all = ["full", "no_proxy"])]
    direct: Option<Endpoint>,
    /// Threads of the proxy, and of hello-world [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = super::threads(), conflicts_with = "full")]
    workers: Option<usize>,
    /// Use real VSOCK. Only in a guest that `cargo xtask lab` started
    #[arg(long, conflicts_with = "full")]
    lab: bool,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    connection: ConnectionOptions,
}

/// The paths, ready to be measured.
#[derive(Debug)]
pub(crate) struct OpenPaths {
    /// In the order of [`PATHS`].
    pub(crate) targets: [Target; 3],
    /// The programs behind them, unless they were running already.
    pub(crate) stack: Option<Stack>,
    pub(crate) environment: Environment,
}

impl Paths {
    pub(crate) const LEGEND: &str = "\
full: TCP, proxy, VSOCK, runtime.  no proxy: straight to VSOCK.  direct: plain TCP to the app.";

    /// Whether any path was given as a URL, and so may lead to another service than hello-world.
    pub(crate) fn has_url(&self) -> bool {
        [&self.full, &self.no_proxy, &self.direct]
            .iter()
            .any(|it| matches!(it, Some(Endpoint::Url(_))))
    }

    /// `path` replaces the path of every URL.
    pub(crate) fn open(&self, path: Option<&str>, plan: &Plan) -> Result<OpenPaths, Error> {
        let (Some(full), Some(no_proxy), Some(direct)) = (&self.full, &self.no_proxy, &self.direct)
        else {
            return self.start(path, plan);
        };
        let full = full.resolve(&Url::hello_world(), path)?;
        // The proxy forwards to this port, so both have the same scheme.
        let no_proxy = no_proxy.resolve(&full.url, path)?;
        let direct = direct.resolve(&full.url.clone().without_tls(), path)?;
        let dialer =
            self.connection.dialer(&self.server, &[&full.url, &no_proxy.url], Some(&direct.url))?;
        let targets = [dialer.enclave(full), dialer.enclave(no_proxy), dialer.ordinary(direct)];
        let platform = self.server.platform(targets[0].attest(plan.timeout)?.as_ref());
        let environment = Environment::here(platform, plan.threads, None);
        Ok(OpenPaths { targets, stack: None, environment })
    }

    fn start(&self, path: Option<&str>, plan: &Plan) -> Result<OpenPaths, Error> {
        let version = self.connection.dialer(&self.server, &[], None)?.version;
        let mode = if self.lab { Mode::Lab } else { Mode::Simulation };
        let platform = if self.lab { Platform::Emulated } else { Platform::Simulated };
        let workers = self.workers.unwrap_or_else(super::default_threads);
        let stack = Stack::start(mode, workers)?;
        let targets = stack.targets(path, version);
        let environment = Environment::here(platform, plan.threads, Some(workers));
        Ok(OpenPaths { targets, stack: Some(stack), environment })
    }
}
