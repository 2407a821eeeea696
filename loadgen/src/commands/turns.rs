//! The gate's clients, lent to `cargo xtask peers`, which decides when they run and for how long.

use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use vestibule_measure::turns::{self, Turn};

use super::options::{ConnectionOptions, Route, ServerOptions};
use crate::client::{Expected, HttpClient, Request, Url};
use crate::error::Error;
use crate::load::{ClientPool, Limit, Plan};
use crate::report;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub(crate) struct Turns {
    url: Url,
    #[arg(long)]
    clients: NonZeroUsize,
    /// The length that each reply's body must have
    #[arg(long)]
    reply_bytes: u64,
    /// Make a new connection for each request
    #[arg(long)]
    new_connections: bool,
    #[command(flatten)]
    connection: ConnectionOptions,
    #[command(flatten)]
    server: ServerOptions,
}

impl Turns {
    pub(crate) fn run(self) -> Result<(), Error> {
        let dialer = self.connection.dialer(&self.server, &[&self.url], None)?;
        let target = dialer.enclave(Route { address: self.url.address(), url: self.url });
        let expected = Expected::Length(self.reply_bytes);
        let request = Request { closes: self.new_connections, ..Request::expecting(expected) };
        let plan = Plan {
            clients: self.clients.get(),
            streams: 1,
            threads: 1,
            // Each turn brings its own limit.
            limit: Limit::Requests(0),
            rate: None,
            timeout: TIMEOUT,
        };
        let mut pool = ClientPool::prepare(&plan, &HttpClient::new(target, request).warmed_up())?;
        turns::serve(io::stdin().lock(), io::stdout(), |time| take_turn(&mut pool, time))
            .map_err(|cause| Error::Failed(cause.to_string()))
    }
}

/// One failed request fails the turn, so that a server gains nothing by refusing work.
fn take_turn(pool: &mut ClientPool<HttpClient>, time: Duration) -> io::Result<Turn> {
    let tally = pool.run(Limit::Time(time), None).map_err(io::Error::other)?;
    if let Some(problem) = report::problem(&tally) {
        return Err(io::Error::other(problem));
    }
    Ok(Turn {
        units: tally.latency.count() as f64,
        seconds: tally.elapsed.as_secs_f64(),
        p50: tally.latency.quantile(0.5),
        p99: tally.latency.quantile(0.99),
    })
}
