//! One launch of one design: its start-up, and then each case, one request at a time.

use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use vestibule_measure::units;

use crate::client::{Handshake, HandshakeClient};
use crate::console;
use crate::error::Error;
use crate::load::{self, Failure};
use crate::stack::{Design, KeyType, Observer, Reading, Testbed};

/// The servers' time to close the last connection, or to open their links.
const SETTLING_TIME: Duration = Duration::from_millis(50);

/// The first handshake gets a ticket, and the second is the first that can resume.
const WARM_UPS: usize = 2;
/// Enough to grow every window and buffer.
const LARGEST_WARM_UP: u64 = 1_000_000;

/// On a busy machine, a server under valgrind can miss the proxy's time limits for a handshake.
const VALGRIND_RETRIES: usize = 2;

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Case {
    pub(super) bytes: u64,
    pub(super) handshake: Handshake,
    pub(super) requests: u64,
}

pub(super) struct Pass<'a> {
    pub(super) design: Design,
    pub(super) key: KeyType,
    pub(super) cases: &'a [Case],
    pub(super) timeout: Duration,
}

/// A pass whose servers are running.
struct Launch<'a> {
    pass: &'a Pass<'a>,
    event_loop: Runtime,
    testbed: Testbed,
}

impl Pass<'_> {
    /// What start-up used, and then what a request used in each case.
    pub(super) fn run(&self, observer: Observer, repeats: u64) -> Result<Vec<Reading>, Error> {
        let testbed = Testbed::start(self.design, self.key, observer)?;
        let mut launch = Launch { pass: self, event_loop: load::event_loop()?, testbed };
        launch.first_reply()?;
        let mut readings = vec![launch.settled()?];
        for &case in self.cases {
            let case = Case { requests: case.requests * repeats, ..case };
            let size = units::bytes(case.bytes as f64);
            console::status(format_args!("    {size}, {}", case.handshake));
            let mut outcome = launch.measure(case);
            for _ in (0..VALGRIND_RETRIES).filter(|_| observer == Observer::Valgrind) {
                let Err(Error::Failed(cause)) = &outcome else { break };
                console::note(format_args!("  {cause}; counting this case again"));
                outcome = launch.measure(case);
            }
            readings.push(outcome?);
        }
        Ok(readings)
    }
}

impl Launch<'_> {
    fn measure(&mut self, case: Case) -> Result<Reading, Error> {
        let Case { bytes, handshake, requests } = case;
        let client = HandshakeClient::new(self.testbed.target.clone(), handshake);
        for _ in 0..WARM_UPS {
            self.download(&client, bytes.min(LARGEST_WARM_UP))?;
        }
        let before = self.settled()?;
        for _ in 0..requests {
            let actual = self.download(&client, bytes)?;
            if actual != handshake {
                return Err(self.failed(format!("a handshake was {actual}, not {handshake}")));
            }
        }
        Ok(self.settled()?.since(before, requests))
    }

    /// The proxy listens before it has a link, and turns clients away until it has the key.
    fn first_reply(&self) -> Result<(), Error> {
        let client = HandshakeClient::new(self.testbed.target.clone(), Handshake::Full);
        let start = Instant::now();
        loop {
            thread::sleep(SETTLING_TIME.max(start.elapsed() / 8));
            match self.download(&client, 1) {
                Err(_) if start.elapsed() < self.pass.timeout => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    fn download(&self, client: &HandshakeClient, bytes: u64) -> Result<Handshake, Error> {
        self.event_loop
            .block_on(async { timeout(self.pass.timeout, client.download(bytes)).await })
            .unwrap_or(Err(Failure::TimedOut))
            .map_err(|failure| self.failed(failure.to_string()))
    }

    fn failed(&self, cause: String) -> Error {
        Error::Failed(format!("{}, {}: {cause}", self.pass.key, self.pass.design))
    }

    fn settled(&mut self) -> Result<Reading, Error> {
        thread::sleep(SETTLING_TIME);
        self.testbed.read()
    }
}
