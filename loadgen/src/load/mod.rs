//! Drives many clients at once and accounts for every request. It knows no protocol.

mod failure;
mod pool;
mod rounds;
mod schedule;
mod tally;
mod worker;

use std::fmt;
use std::time::Duration;

use vestibule_measure::units::{counted, grouped};

pub(crate) use self::failure::Failure;
pub(crate) use self::pool::ClientPool;
pub(crate) use self::rounds::interleave;
use self::schedule::Schedule;
pub(crate) use self::tally::{Distribution, Tally};
pub(crate) use self::worker::event_loop;
use crate::error::Error;

/// One user of the server, with one request in flight at a time.
///
/// Either future may be dropped at a time-out, and the client is then used again. A clone is
/// another user.
pub(crate) trait Client: Clone + Send + 'static {
    /// Does what should not be timed, such as connecting.
    fn prepare(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Makes one request and checks its reply.
    fn request(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Another user, on this one's connection if that can carry both.
    fn sibling(&self) -> Self {
        self.clone()
    }
}

/// How much load to offer, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) clients: usize,
    /// How many requests each client has in flight, as siblings.
    pub(crate) streams: usize,
    pub(crate) threads: usize,
    pub(crate) limit: Limit,
    /// Requests a second over all clients. Without it, each sends as fast as it is answered.
    pub(crate) rate: Option<u32>,
    pub(crate) timeout: Duration,
}

#[cfg(test)]
impl Plan {
    fn of(clients: usize, limit: Limit, rate: Option<u32>) -> Self {
        Self { clients, streams: 1, threads: 1, limit, rate, timeout: Duration::from_secs(10) }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.limit {
            Limit::Requests(count) => write!(f, "{}", counted(count, "request"))?,
            Limit::Time(time) | Limit::Window(time) => {
                write!(f, "{}", humantime::format_duration(time))?;
            }
        }
        write!(f, " from {}", counted(self.clients as u64, "client"))?;
        if self.streams > 1 {
            write!(f, " with {} streams each", self.streams)?;
        }
        self.rate.map_or(Ok(()), |rate| write!(f, " at {} a second", grouped(rate)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Requests(u64),
    Time(Duration),
    /// As `Time`, but at a fixed rate a backlog is left unsent, so that overload takes no longer.
    Window(Duration),
}

/// Prepares the plan's clones of `client`, starts the clock, and runs the plan to its end.
pub(crate) fn run(plan: &Plan, client: &impl Client) -> Result<Tally, Error> {
    ClientPool::prepare(plan, client)?.run(plan.limit, plan.rate)
}
