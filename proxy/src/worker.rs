//! A worker: an event loop for the bytes, and a tokio runtime for everything else.

use std::io;
use std::sync::Arc;

use vestibule_transport::Workers;
use vestibule_transport::event_loop::{self, EventLoop, IoDriver};

use crate::error::Error;
use crate::options::{DriverChoice, Options};

#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) event_loop: event_loop::Handle,
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) config: event_loop::Config,
}

/// Every worker's two threads. Dropping it stops them, and resets their clients.
pub(crate) struct Threads {
    loops: Vec<(EventLoop, event_loop::Config)>,
    runtimes: Workers,
}

impl Worker {
    /// Waits until both its threads have dealt with what they were given before.
    pub(crate) async fn turn(&self) {
        let _ = tokio::join!(self.runtime.spawn(async {}), self.event_loop.turn());
    }
}

impl Threads {
    /// Takes io_uring where it is allowed, unless the options say otherwise, and logs the choice.
    pub(crate) fn start(args: &Options) -> Result<Self, Error> {
        let mut reason = String::new();
        if args.driver != DriverChoice::Epoll {
            match Self::start_with(args, IoDriver::IoUring) {
                Ok(threads) => {
                    tracing::info!("using the io_uring driver");
                    return Ok(threads);
                }
                Err(error) if args.driver == DriverChoice::IoUring => {
                    return Err(Error::NoRing(error));
                }
                Err(error) => reason = format!(", since io_uring is refused: {error}"),
            }
        }
        let threads = Self::start_with(args, IoDriver::Epoll).map_err(Error::Workers)?;
        tracing::info!("using the epoll driver{reason}");
        Ok(threads)
    }

    fn start_with(args: &Options, driver: IoDriver) -> io::Result<Self> {
        let runtimes = Workers::start(args.workers)?;
        let start = |index| {
            let config = event_loop::Config {
                driver,
                idle_timeout: args.limits.idle_timeout,
                half_closed_timeout: args.limits.half_closed_timeout,
                counters: Arc::default(),
            };
            Ok((EventLoop::start(format!("loop-{index}"), config.clone())?, config))
        };
        let loops = (0..runtimes.handles().len()).map(start).collect::<io::Result<_>>()?;
        Ok(Self { loops, runtimes })
    }

    pub(crate) fn workers(&self) -> Vec<Worker> {
        let pairs = self.loops.iter().zip(self.runtimes.handles());
        let worker = |((event_loop, config), runtime): (&(EventLoop, _), _)| Worker {
            event_loop: event_loop.handle().clone(),
            runtime: Clone::clone(runtime),
            config: Clone::clone(config),
        };
        pairs.map(worker).collect()
    }
}
