//! Clients that are connected, and can be run as often as wanted.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{iter, thread};

use super::worker::Worker;
use super::{Client, Limit, Plan, Schedule, Tally};
use crate::console;
use crate::error::{Context, Error};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ClientPool<C> {
    plan: Plan,
    workers: Vec<Worker<C>>,
}

impl<C: Client> ClientPool<C> {
    /// Prepares the plan's clones of `client`. Siblings stay on one thread.
    pub(crate) fn prepare(plan: &Plan, client: &C) -> Result<Self, Error> {
        let threads = plan.threads.min(plan.clients);
        let workers = (0..threads).map(|first| {
            let clients = (first..plan.clients).step_by(threads).flat_map(|_| {
                let client = client.clone();
                iter::repeat_with(move || client.sibling()).take(plan.streams)
            });
            Worker::prepare(clients, plan.timeout)
        });
        Ok(Self { plan: *plan, workers: workers.collect::<Result<_, _>>()? })
    }

    /// Starts the clock, and runs to the limit. The connections stay open afterwards.
    pub(crate) fn run(&mut self, limit: Limit, rate: Option<u32>) -> Result<Tally, Error> {
        let plan = &Plan { limit, rate, ..self.plan };
        let schedule = &Arc::new(Schedule::starting_now(plan));
        let (report, reports) = mpsc::sync_channel(self.workers.len());
        thread::scope(|scope| {
            let started = self.workers.iter_mut().try_for_each(|worker| {
                let report = report.clone();
                let work = move || drop(report.send(worker.run(schedule, plan)));
                thread::Builder::new().spawn_scoped(scope, work).map(drop)
            });
            let pacer = started
                .and_then(|()| thread::Builder::new().spawn_scoped(scope, || schedule.pace()))
                .inspect_err(|_| schedule.abandon())
                .cannot("start a thread")?;
            drop(report);
            let mut total = collect(&reports, schedule);
            schedule.finish(&mut total, pacer.join().expect("the pacer does not panic"));
            Ok(total)
        })
    }
}

/// Waits for every worker. Progress is drawn here, on a thread that times nothing.
fn collect(reports: &mpsc::Receiver<Tally>, schedule: &Schedule) -> Tally {
    let mut total = Tally::default();
    loop {
        match reports.recv_timeout(STATUS_INTERVAL) {
            Ok(tally) => total.merge(tally),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                let seconds = schedule.start.elapsed().as_secs();
                console::status(format_args!("  {} requests in {seconds} s", schedule.taken()));
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    console::status("");
    total
}
