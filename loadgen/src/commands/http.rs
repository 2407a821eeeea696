//! `http`: load on one URL.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use serde::Serialize;

use super::options::{self, Generator, Route};
use crate::client::{self, Get, Security, Url};
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan};
use crate::report::{self, Chart, Column, Environment, Run, Summary, Table};

#[derive(Debug, Args)]
pub(crate) struct Http {
    /// An http:// URL, or an https:// URL with --policy or --insecure
    url: Url,
    /// Concurrent clients, each on a connection that is kept alive
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = options::clients())]
    clients: usize,
    /// Stop after this many requests
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = options::requests(), conflicts_with = "duration")]
    requests: Option<u64>,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = options::time)]
    duration: Duration,
    /// Send this many requests a second in all, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    rate: Option<u32>,
    /// Count a reply as an error unless this is its whole body
    #[arg(long, value_name = "TEXT")]
    expect_body: Option<String>,
    /// Attest every connection against this policy before using it
    #[arg(long, value_name = "FILE", conflicts_with = "insecure")]
    policy: Option<PathBuf>,
    /// Use TLS without checking who the server is
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    route: Route,
    #[command(flatten)]
    generator: Generator,
    /// Write the figures here
    #[arg(long, value_name = "FILE", value_parser = options::output)]
    json: Option<PathBuf>,
    /// Draw the latency distribution here
    #[arg(long, value_name = "FILE", value_parser = options::output)]
    svg: Option<PathBuf>,
}

#[derive(Serialize)]
struct Figures<'a> {
    environment: &'a Environment,
    url: String,
    clients: usize,
    offered_rate: Option<u32>,
    attested: bool,
    #[serde(flatten)]
    run: Summary<'a>,
}

impl Http {
    pub(crate) fn run(self) -> Result<(), Error> {
        let limit = self.requests.map_or(Limit::Time(self.duration), Limit::Requests);
        let plan = Plan { rate: self.rate, ..self.generator.plan(self.clients, limit) };
        let target = self.route.target(&self.url, self.security()?);
        let attestation = match &target.security {
            Security::Attested(verifier) => Some(target.attest(verifier, plan.timeout)?),
            Security::Plain | Security::Unverified => None,
        };
        let environment =
            Environment::here(self.route.place(attestation.as_ref()), plan.threads, None);

        let title = format!("GET {}: {plan}", self.url);
        console::note(&title);
        let client = Get::new(target).expecting(self.expect_body.as_deref());
        let runs = [Run { name: "GET", tally: load::run(&plan, || client.clone())? }];

        let mut columns = vec![Column::Requests, Column::Errors];
        columns.extend(Column::RATE_AND_LATENCY);
        columns.extend(plan.rate.map(|_| Column::Lag));
        console::result(format_args!(
            "\n{}\n\n{environment}",
            Table { runs: &runs, columns: &columns }
        ))?;

        if let Some(path) = &self.json {
            let figures = Figures {
                environment: &environment,
                url: self.url.to_string(),
                clients: plan.clients,
                offered_rate: plan.rate,
                attested: attestation.is_some(),
                run: Summary::from(&runs[0].tally),
            };
            report::save_json(path, &figures)?;
        }
        if let Some(path) = &self.svg {
            report::save(
                path,
                Chart { title: &title, environment: &environment, unit: "req/s", runs: &runs },
            )?;
        }
        report::verdict(&runs)
    }

    fn security(&self) -> Result<Security, Error> {
        match (self.url.is_https, &self.policy, self.insecure) {
            (false, None, false) => Ok(Security::Plain),
            (false, ..) => Err(Error::unusable("--policy and --insecure need an https:// URL")),
            (true, Some(policy), _) => client::verifier(policy).map(Security::Attested),
            (true, None, true) => Ok(Security::Unverified),
            (true, None, false) => Err(Error::unusable(
                "an https:// URL needs --policy FILE to attest it, or --insecure to trust anyone",
            )),
        }
    }
}
