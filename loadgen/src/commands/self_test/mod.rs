//! `self-test`: whether an enclave works on this parent, in one file that can be attached to a report.

mod document;
mod enclave;
mod streams;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use vestibule_attest::Nonce;
use vestibule_image::Image;
use vestibule_measure::units::per_second;
use vestibule_transport::{SIMULATED_CID, WriteCap};

use self::enclave::Enclave;
use super::options::{self, Generator, PATHS};
use crate::client::{Expected, HttpClient, Request, Version};
use crate::console;
use crate::error::{Context, Error};
use crate::load::{self, Limit, Plan};
use crate::report::{self, Block, Environment, Platform, Report, Run};
use crate::stack::{Mode, Stack};

const CLIENTS: usize = 50;
/// Enough to keep the device busy.
const DEVICE_CLIENTS: usize = 4;
const DEVICE_TIME: Duration = Duration::from_secs(2);

/// What a check saw, whether it passed or failed.
type Outcome = Result<String, Box<dyn std::error::Error>>;

#[derive(Debug, Args)]
pub(crate) struct SelfTest {
    /// An image of hello-world, with plain HTTP on port 8080 and TLS on 8443
    image: PathBuf,
    /// How much to hash each way
    #[arg(long, default_value = "1GiB", value_parser = options::size)]
    size: u64,
    /// Requests down each path
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = options::requests())]
    requests: u64,
    /// The enclave's CID
    #[arg(long, value_name = "N", default_value_t = SIMULATED_CID)]
    cid: u32,
    /// The most that one system call writes toward VSOCK
    #[arg(long, value_name = "BYTES", default_value_t)]
    write_cap: WriteCap,
    /// Run the image in simulation, in DIR, and trust the simulator's root
    #[arg(long, value_name = "DIR")]
    simulate: Option<PathBuf>,
    /// What the enclave runs on [default: nitro if AWS signed its document]
    #[arg(long, value_name = "KIND", conflicts_with = "simulate")]
    environment: Option<Platform>,
    /// The file to write
    #[arg(long, value_name = "FILE", default_value = "vestibule-self-test.json")]
    #[arg(value_parser = options::output)]
    json: PathBuf,
    /// More options for `vestibule-proxy run`
    #[arg(last = true, value_name = "RUN_OPTION")]
    run_options: Vec<OsString>,
    #[command(flatten)]
    generator: Generator,
}

#[derive(Serialize)]
struct Results {
    write_cap: String,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    passed: bool,
    detail: String,
}

impl SelfTest {
    pub(crate) fn run(self) -> Result<(), Error> {
        let image = Image::open(&self.image, &mut |_| {}).map_err(Error::unusable)?;
        let mut options = vec![self.image.clone().into_os_string()];
        options.extend(self.run_options.iter().cloned());
        let plan = self.generator.plan(CLIENTS, Limit::Requests(self.requests));
        let simulation = self.simulate.as_deref();
        let enclave = match Enclave::start(&options, self.cid, self.write_cap, simulation) {
            Ok(enclave) => enclave,
            Err(error) => return self.save(vec![Check::new("launch", Err(error.into()))], &plan),
        };
        let runtime = load::event_loop()?;
        let streams = streams::Streams { enclave: &enclave, patience: plan.timeout };

        let [signature, pcrs] =
            runtime.block_on(document::check(&enclave, &image, simulation, plan.timeout));
        let hash = streams::pattern_hash(self.size);
        let checks = vec![
            Check::new("signature", signature),
            Check::new("PCRs", pcrs),
            Check::new("download", runtime.block_on(streams.download(self.size, &hash))),
            Check::new("upload", runtime.block_on(streams.upload(self.size, &hash))),
            Check::new("half-close", runtime.block_on(streams.half_close())),
            Check::new("reset", runtime.block_on(streams.reset())),
            Check::new("three paths", three_paths(&enclave, &plan)),
            Check::new("device", device_rate(&enclave, &plan)),
        ];
        self.save(checks, &plan)
    }

    fn save(&self, checks: Vec<Check>, plan: &Plan) -> Result<(), Error> {
        let platform = self.environment.unwrap_or(match self.simulate {
            Some(_) => Platform::Simulated,
            None if checks[0].passed => Platform::Nitro,
            None => Platform::Unstated,
        });
        let environment = Environment::here(platform, plan.threads, None);
        let mut report = Report::begin("Self-test".into(), environment);
        for Check { name, passed, detail } in &checks {
            report.add(match passed {
                true => Block::Text(format!("ok      {name}: {detail}")),
                false => Block::Warning(format!("FAILED  {name}: {detail}")),
            });
        }
        console::result(&report)?;
        let failed = Vec::from_iter(checks.iter().filter(|it| !it.passed).map(|it| it.name));
        let results = Results { write_cap: self.write_cap.to_string(), checks };
        report::save(&self.json, report.json(&results).cannot("encode the results")?)?;
        match failed[..] {
            [] => Ok(()),
            _ => Err(Error::Failed(format!("these checks failed: {}", failed.join(", ")))),
        }
    }
}

impl Check {
    fn new(name: &'static str, outcome: Outcome) -> Self {
        let passed = outcome.is_ok();
        console::note(format_args!("  {name}: {}", if passed { "ok" } else { "failed" }));
        Self { name, passed, detail: without_ids(&outcome.unwrap_or_else(|it| it.to_string())) }
    }
}

fn three_paths(enclave: &Enclave, plan: &Plan) -> Outcome {
    let local = Stack::start(Mode::Simulation, options::default_threads())?;
    let [.., direct] = local.targets(None, Version::Http1);
    let request = Request::expecting(Expected::Exactly("hello world".into()));
    let clients = [enclave.full.clone(), enclave.no_proxy.clone(), direct]
        .map(|target| HttpClient::new(target, request.clone()).warmed_up());
    let tallies = load::interleave(&PATHS, plan.limit, 3, |path, limit| {
        load::run(&Plan { limit, ..*plan }, &clients[path])
    })?;
    let runs = Run::all(&PATHS, tallies);
    report::check(&runs)?;
    let rates = runs.iter().map(|run| format!("{} {}", run.name, per_second(run.tally.rate())));
    Ok(format!("{} requests a second", Vec::from_iter(rates).join(", ")))
}

/// Each request without a batch costs the device one document.
fn device_rate(enclave: &Enclave, plan: &Plan) -> Outcome {
    let target = enclave.tls.at(format!("/attestation?nonce={}", Nonce::random()));
    let threads = plan.threads.min(DEVICE_CLIENTS);
    let plan = Plan { clients: DEVICE_CLIENTS, threads, limit: Limit::Time(DEVICE_TIME), ..*plan };
    let tally = load::run(&plan, &HttpClient::new(target, Request::default()))?;
    let rate = Run::new("/attestation", tally).checked()?.rate();
    Ok(format!("{} documents a second", per_second(rate)))
}

/// A refusal may quote a certificate's name, which has the instance's id in it.
fn without_ids(text: &str) -> String {
    let mut kept = String::new();
    for piece in text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let is_account = word.len() == 12 && word.bytes().all(|byte| byte.is_ascii_digit());
        let is_instance = kept.ends_with("i-")
            && word.len() >= 8
            && word.bytes().all(|it| it.is_ascii_hexdigit());
        kept += if is_account || is_instance { "ID" } else { word };
        kept += &piece[word.len()..];
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_of_accounts_and_instances_are_left_out_and_pcrs_are_not() {
        assert_eq!(
            without_ids(
                "CN=i-0123456789abcdef0-enc01.aws, iam::111122223333:role, ab111122223333é"
            ),
            "CN=i-ID-enc01.aws, iam::ID:role, ab111122223333é"
        );
    }
}
