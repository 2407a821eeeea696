//! One thread's share of the clients, and the timed loop that each of them runs.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout, timeout_at};

use super::{Client, Failure, Plan, Schedule, Tally};
use crate::error::{Context, Error};

/// How many clients connect at once. More would overflow a small accept queue.
const CONCURRENT_PREPARES: usize = 16;

/// A run is abandoned once a client has had no reply for this many time-outs on end.
const PATIENCE: u32 = 2;

pub(super) struct Worker<C> {
    clients: Vec<C>,
    runtime: Runtime,
}

impl<C: Client> Worker<C> {
    pub(super) fn prepare(
        clients: impl Iterator<Item = C>,
        limit: Duration,
    ) -> Result<Self, Error> {
        let runtime = event_loop()?;
        let clients = runtime
            .block_on(prepare_all(clients, limit))
            .map_err(|failure| Error::Failed(format!("cannot start the run: {failure}")))?;
        Ok(Self { clients, runtime })
    }

    pub(super) fn run(&mut self, schedule: &Arc<Schedule>, plan: &Plan) -> Tally {
        // Only this thread ever locks it.
        let tally = Arc::new(Mutex::new(Tally::default()));
        let before = thread_time();
        self.clients = self.runtime.block_on(async {
            // This lets the event loop find the connections that were closed since the last run.
            tokio::task::yield_now().await;
            let tasks = (self.clients.drain(..))
                .map(|client| drive(client, Arc::clone(schedule), *plan, Arc::clone(&tally)));
            tasks.collect::<JoinSet<C>>().join_all().await
        });
        let mut tally = Tally { cpu: thread_time() - before, ..std::mem::take(&mut lock(&tally)) };
        // Replies that keep up with a rate trail its requests by their latency, which is no delay.
        if let Some(offered) = schedule.offered_time() {
            let paced = tally.elapsed.saturating_sub(tally.latency.least());
            tally.elapsed = paced.max(offered.min(tally.elapsed));
        }
        tally
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub(crate) fn event_loop() -> Result<Runtime, Error> {
    runtime::Builder::new_current_thread().enable_all().build().cannot("start an event loop")
}

/// The first client goes alone, so that an unreachable server is reported at once, and once.
async fn prepare_all<C: Client>(
    mut clients: impl Iterator<Item = C>,
    limit: Duration,
) -> Result<Vec<C>, Failure> {
    let Some(mut first) = clients.next() else {
        return Ok(Vec::new());
    };
    timeout(limit, first.prepare()).await.unwrap_or(Err(Failure::TimedOut))?;

    let deadline = tokio::time::Instant::now() + limit;
    let slots = Arc::new(Semaphore::new(CONCURRENT_PREPARES));
    let others = clients.map(|mut client| {
        let slots = Arc::clone(&slots);
        async move {
            let prepare = async {
                let _slot = slots.acquire().await;
                client.prepare().await
            };
            // A server may accept few connections at a time. The rest then connect on the clock.
            timeout_at(deadline, prepare).await.unwrap_or(Ok(())).map(|()| client)
        }
    });
    let others = others.collect::<JoinSet<_>>().join_all().await;
    others.into_iter().chain([Ok(first)]).collect()
}

async fn drive<C: Client>(
    mut client: C,
    schedule: Arc<Schedule>,
    plan: Plan,
    tally: Arc<Mutex<Tally>>,
) -> C {
    let mut free_since = schedule.start();
    let mut silent_since = None;
    while let Some(due) = schedule.next().await {
        let mut sent = due;
        if plan.rate.is_some() {
            sent = Instant::now();
            // Waiting for a free client is the server's doing. The rest is ours.
            lock(&tally).lag.record(sent - due.max(free_since));
        }
        let outcome = if sent - due > plan.timeout {
            Err(Failure::Overdue)
        } else {
            let deadline = (sent + plan.timeout).into();
            timeout_at(deadline, client.request()).await.unwrap_or(Err(Failure::TimedOut))
        };
        free_since = Instant::now();

        {
            let mut tally = lock(&tally);
            tally.elapsed = free_since - schedule.start();
            match &outcome {
                Ok(()) => tally.latency.record(free_since - due),
                Err(failure) => tally.fail(failure, 1),
            }
        }

        match &outcome {
            Err(Failure::Overdue) => {}
            Err(failure) if failure.is_silence() => {
                if free_since - *silent_since.get_or_insert(sent) >= plan.timeout * PATIENCE {
                    schedule.abandon();
                }
            }
            _ => silent_since = None,
        }
        if let Some(pause) = outcome.err().and_then(|failure| failure.pause()) {
            sleep(pause).await;
            free_since = Instant::now();
        }
    }
    client
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().expect("no client panics while it tallies")
}
