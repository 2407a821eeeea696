//! Worker threads, each with an executor of its own.
//!
//! A link and all its streams stay on one worker. That is what makes batching work: by the time
//! that the link's task runs, every stream that was ready has queued its frames.

use std::io;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Listener, Socket};

/// A set of single-threaded tokio runtimes. Dropping it stops them, with all their tasks.
#[derive(Debug)]
pub struct Workers {
    handles: Vec<Handle>,
    threads: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Workers {
    /// Starts `count` threads, or one for each core that this process may use.
    pub fn start(count: Option<NonZeroUsize>) -> io::Result<Self> {
        let count = count.map_or_else(std::thread::available_parallelism, Ok)?;
        let mut workers = Self { handles: Vec::new(), threads: Vec::new() };
        for index in 0..count.get() {
            let (stop, stopped) = oneshot::channel();
            let (report, started) = std::sync::mpsc::sync_channel(1);
            // The runtime is made and dropped on its own thread: the caller may be inside another.
            let run = move || match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    runtime.shutdown_background();
                }
                Err(error) => drop(report.send(Err(error))),
            };
            let thread = std::thread::Builder::new().name(format!("worker-{index}")).spawn(run)?;
            workers.threads.push((stop, thread));
            workers.handles.push(started.recv().map_err(io::Error::other)??);
        }
        Ok(workers)
    }

    /// Each worker's runtime. There is at least one.
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// Spreads a listener's connections over the workers, and runs `serve` on each as a task.
    ///
    /// `serve` gets the index of its worker.
    pub fn serve<F>(
        &self,
        listener: Listener,
        serve: impl Fn(usize, Socket) -> F + Send + Sync + 'static,
    ) -> io::Result<Serving>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let handles = self.handles.clone();
        let serve = Arc::new(serve);
        let _first = self.handles[0].enter();
        let acceptor = listener.register()?;
        Ok(Serving(tokio::spawn(async move {
            for (index, worker) in handles.iter().enumerate().cycle() {
                let accepted = acceptor.accept().await;
                let serve = serve.clone();
                worker.spawn(async move {
                    match accepted.register() {
                        Ok(socket) => serve(index, socket).await,
                        Err(error) => {
                            tracing::warn!(%error, "cannot register an accepted connection")
                        }
                    }
                });
            }
        })))
    }
}

/// Has the task polled again once its worker has run what is ready and polled its sockets.
///
/// A task that only wakes itself can run dozens of times before tokio polls them.
pub(crate) fn wake_after_others(cx: &mut Context<'_>) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}

/// A listener that [`Workers::serve`] accepts from. Dropping this does not stop it.
#[derive(Debug)]
pub struct Serving(tokio::task::JoinHandle<()>);

impl Serving {
    /// Closes the listener. Every connection that it accepted has its task by then.
    pub async fn stop(self) {
        self.0.abort();
        let _ = self.0.await;
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for (stop, thread) in self.threads.drain(..) {
            drop(stop);
            let _ = thread.join();
        }
    }
}
