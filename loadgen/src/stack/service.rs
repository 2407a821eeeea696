//! A server that a user's shell command starts.

use std::thread;
use std::time::{Duration, Instant};

use super::child::Child;
use super::roles::Role;
use crate::client::{Milestone, Request, Target};
use crate::error::Error;
use crate::load::{self, Failure};

/// A server is found to be up at most this long after it is, or a hundredth of its time to start.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(1);

/// A command that is running. Dropping it ends every process of the command, and waits for that.
#[derive(Debug)]
pub(crate) struct Service {
    shell: Child,
    pub(crate) launched: Instant,
}

impl Service {
    /// Runs `script`, which is to serve `target`.
    pub(crate) fn start(script: &str, target: &Target) -> Result<Self, Error> {
        if load::event_loop()?.block_on(target.network.connect(&target.address)).is_ok() {
            let address = &target.address;
            return Err(Error::unusable(format!(
                "{address} is in use before its command has run; stop its server"
            )));
        }
        let launched = Instant::now();
        Ok(Self { shell: Child::start(Role::Shell, &[script.into()])?, launched })
    }
}

/// Asks until a request succeeds, and returns that attempt's milestones, its start being the first.
///
/// Gives up at a refused document, when `service` has failed, or after `limit`.
pub(crate) fn first_reply(
    target: &Target,
    request: &Request,
    mut service: Option<&mut Service>,
    limit: Duration,
) -> Result<Vec<Milestone>, Error> {
    let event_loop = load::event_loop()?;
    let start = Instant::now();
    let mut last = Failure::TimedOut;
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        let up = ("server up", Instant::now());
        match event_loop.block_on(async { tokio::time::timeout(left, target.trace(request)).await })
        {
            Ok(Ok(milestones)) => return Ok([vec![up], milestones].concat()),
            Ok(Err(Failure::Refused(refusal))) => return Err(Error::Failed(refusal)),
            Ok(Err(failure)) => last = failure,
            Err(_) => break,
        }
        // A command may also succeed and leave its server elsewhere, as `nitro-cli run-enclave` does.
        if service.as_mut().is_some_and(|service| service.shell.has_failed()) {
            return Err(Error::Failed("the command failed before its server answered".into()));
        }
        thread::sleep(MIN_RETRY_PAUSE.max(start.elapsed() / 100));
    }
    let limit = humantime::format_duration(limit);
    Err(Error::Failed(format!("no request succeeded within {limit}: {last}")))
}
