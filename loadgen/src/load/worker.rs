//! One thread's share of the clients, and the timed loop that each of them runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use vestibule_transport::lock;

use super::{Client, Failure, Plan, Schedule, Tally};
use crate::error::{Context, Error};

/// How many clients connect at once. More would overflow a small accept queue.
const CONCURRENT_PREPARES: usize = 16;

/// A run is abandoned once a client has had no reply for this many time-outs on end.
const MAX_UNANSWERED_TIMEOUTS: u32 = 2;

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
        let before = thread_time();
        let tally = self.runtime.block_on(drive_all(&mut self.clients, schedule, plan));
        Tally { cpu: thread_time() - before, ..tally }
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

    let deadline = Instant::now() + limit;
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

async fn drive_all<C: Client>(
    clients: &mut Vec<C>,
    schedule: &Arc<Schedule>,
    plan: &Plan,
) -> Tally {
    // This lets the event loop find the connections that were closed since the last run.
    tokio::task::yield_now().await;
    // Only this thread ever locks the tally.
    let tally = Arc::new(Mutex::new(Tally::default()));
    let tasks =
        clients.drain(..).map(|it| drive(it, Arc::clone(schedule), *plan, Arc::clone(&tally)));
    *clients = tasks.collect::<JoinSet<C>>().join_all().await;
    let mut tally = std::mem::take(&mut *lock(&tally));
    // Replies that keep up with a rate trail its requests by their latency, which is no delay.
    if let Some(offered) = schedule.offered_time() {
        let paced = tally.elapsed.saturating_sub(tally.latency.least());
        tally.elapsed = paced.max(offered.min(tally.elapsed));
    }
    tally
}

async fn drive<C: Client>(
    mut client: C,
    schedule: Arc<Schedule>,
    plan: Plan,
    tally: Arc<Mutex<Tally>>,
) -> C {
    let mut free_since = schedule.start;
    let mut unanswered_since = None;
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
            let deadline = sent + plan.timeout;
            timeout_at(deadline, client.request()).await.unwrap_or(Err(Failure::TimedOut))
        };
        free_since = Instant::now();

        {
            let mut tally = lock(&tally);
            tally.elapsed = free_since - schedule.start;
            match &outcome {
                Ok(()) => tally.latency.record(free_since - due),
                Err(failure) => tally.fail(failure, 1),
            }
        }

        match &outcome {
            Err(Failure::Overdue) => {}
            Err(failure) if failure.is_unanswered() => {
                if free_since - *unanswered_since.get_or_insert(sent)
                    >= plan.timeout * MAX_UNANSWERED_TIMEOUTS
                {
                    schedule.abandon();
                }
            }
            _ => unanswered_since = None,
        }
        if let Some(pause) = outcome.err().and_then(|failure| failure.pause()) {
            sleep(pause).await;
            free_since = Instant::now();
        }
    }
    client
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Limit;

    /// A client whose server takes these milliseconds over each request, by its number.
    #[derive(Clone)]
    struct Delayed(fn(u64) -> u64, u64);

    impl Client for Delayed {
        async fn prepare(&mut self) -> Result<(), Failure> {
            Ok(())
        }

        async fn request(&mut self) -> Result<(), Failure> {
            self.1 += 1;
            sleep(Duration::from_millis(self.0(self.1))).await;
            Ok(())
        }
    }

    /// Offers `count` requests at `rate`, on tokio's clock.
    async fn offer(clients: usize, count: u64, rate: u32, delay: fn(u64) -> u64) -> Tally {
        let plan = Plan::of(clients, Limit::Requests(count), Some(rate));
        let schedule = Arc::new(Schedule::starting_now(&plan));
        let pacer = Arc::clone(&schedule);
        tokio::spawn(async move {
            loop {
                pacer.release(1);
                sleep(Duration::from_secs(1) / rate).await;
            }
        });
        drive_all(&mut vec![Delayed(delay, 0); clients], &schedule, &plan).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_pause_delays_every_request_behind_it_and_is_not_the_generators_lag() {
        let tally = offer(1, 400, 200, |number| if number == 50 { 1000 } else { 0 }).await;
        // One request in 400 was slow, but half of them fell due during the pause.
        assert!((795e3..805e3).contains(&tally.latency.quantile(0.9)));
        assert_eq!(tally.lag.quantile(1.0), 0.0);
        assert_eq!(tally.generator_limit(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_that_keeps_up_is_not_charged_for_its_latency() {
        // Counted to the last reply, the rate would be 5.3.
        assert_eq!(offer(20, 10, 10, |_| 1000).await.rate(), 10.0);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_request_that_outlasts_the_time_out_fails() {
        let tally = offer(1, 2, 1, |number| if number == 1 { 9_999 } else { 10_001 }).await;
        assert_eq!((tally.latency.count(), tally.failures["timed out"]), (1, 1));
    }
}
