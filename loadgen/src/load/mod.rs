//! Drives many clients at once and accounts for every request. It knows no protocol.

mod failure;
mod rounds;
mod schedule;
mod tally;
mod worker;

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

pub(crate) use self::failure::Failure;
pub(crate) use self::rounds::interleave;
use self::schedule::Schedule;
pub(crate) use self::tally::{Distribution, Tally};
use self::worker::Worker;
pub(crate) use self::worker::event_loop;
use crate::console;
use crate::error::{Context, Error};
use crate::units::{counted, grouped};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// One user of the server, with one request in flight at a time.
///
/// Either future may be dropped at a time-out, and the client is then used again.
pub(crate) trait Client: Send + 'static {
    /// Does what should not be timed, such as connecting.
    fn prepare(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Makes one request and checks its reply.
    fn request(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// How much load to offer, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) clients: usize,
    pub(crate) threads: usize,
    pub(crate) limit: Limit,
    /// Requests a second over all clients. Without it, each sends as fast as it is answered.
    pub(crate) rate: Option<u32>,
    pub(crate) timeout: Duration,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.limit {
            Limit::Requests(count) => write!(f, "{}", counted(count, "request"))?,
            Limit::Time(time) => write!(f, "{}", humantime::format_duration(time))?,
        }
        write!(f, " from {}", counted(self.clients as u64, "client"))?;
        self.rate.map_or(Ok(()), |rate| write!(f, " at {} a second", grouped(rate)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Requests(u64),
    Time(Duration),
}

/// Prepares the clients, starts the clock, and runs the plan to its end.
pub(crate) fn run<C: Client>(plan: &Plan, new_client: impl Fn() -> C) -> Result<Tally, Error> {
    let threads = plan.threads.min(plan.clients);
    let workers = (0..threads)
        .map(|first| {
            let clients = (first..plan.clients).step_by(threads).map(|_| new_client());
            Worker::prepare(clients, plan.timeout)
        })
        .collect::<Result<Vec<_>, _>>()?;

    let schedule = &Arc::new(Schedule::starting_now(plan));
    let (report, reports) = mpsc::sync_channel(threads);
    thread::scope(|scope| {
        let started = workers.into_iter().try_for_each(|worker| {
            let report = report.clone();
            let work = move || drop(report.send(worker.run(schedule, plan)));
            thread::Builder::new().spawn_scoped(scope, work).map(drop)
        });
        started
            .and_then(|()| thread::Builder::new().spawn_scoped(scope, || schedule.pace()))
            .inspect_err(|_| schedule.abandon())
            .cannot("start a thread")?;
        drop(report);
        Ok(collect(&reports, schedule))
    })
}

/// Waits for every worker. Progress is drawn here, on a thread that times nothing.
fn collect(reports: &mpsc::Receiver<Tally>, schedule: &Schedule) -> Tally {
    let mut total = Tally::default();
    loop {
        match reports.recv_timeout(STATUS_INTERVAL) {
            Ok(tally) => total.merge(tally),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                let seconds = schedule.start().elapsed().as_secs();
                console::status(format_args!("  {} requests in {seconds} s", schedule.taken()));
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    console::status("");
    total.fail(&Failure::Abandoned, schedule.untaken());
    total
}
