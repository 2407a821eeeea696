//! An HTTP/1.1 connection to the program that runs in the task of whichever client is using it.
//!
//! With a task of its own, each request would pass between the two tasks four times.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use enclave_runtime::supervisor::ProgramAddress;
use hyper::client::conn::http1::{self, SendRequest};
use tokio::task::coop::unconstrained;

use super::socket::{Upload, Uploading, Upstream};
use crate::error::BoxError;

/// A connection that keeps waking itself lets other tasks run after this many polls.
const POLLS_PER_TURN: usize = 4;

pub(super) struct Connection {
    // Dropped first, which tells the driver to close.
    pub(super) sender: SendRequest<Upload>,
    pub(super) uploading: Uploading,
    /// It has been idle, so the program may have closed it meanwhile.
    pub(super) is_reused: bool,
    driver: Driver,
}

struct Driver {
    /// `None` once it has ended. Its errors reach the request or the body that they concern.
    future: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

/// Records a wake-up of the driver, and passes it on only to a task that waits for one.
struct Signal {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Connection {
    pub(super) async fn open(program: &ProgramAddress) -> Result<Self, BoxError> {
        let uploading = Uploading::default();
        let (sender, future) =
            http1::handshake(Upstream::connect(program, uploading.clone()).await?).await?;
        let signal = Arc::new(Signal { is_woken: true.into(), task: AtomicWaker::new() });
        let future = Box::pin(future.with_upgrades());
        Ok(Self {
            sender,
            uploading,
            is_reused: false,
            driver: Driver { future: Some(future), waker: signal.clone().into(), signal },
        })
    }

    /// Runs the connection until `poll` is ready. That must wait for nothing but this connection.
    pub(super) fn run_until<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..POLLS_PER_TURN {
            self.driver.run_if_woken();
            if let Poll::Ready(value) = poll_now(&mut poll) {
                return Poll::Ready(value);
            }
            self.driver.signal.task.register(cx.waker());
            if !self.driver.signal.is_woken.load(SeqCst) {
                return Poll::Pending;
            }
            self.driver.signal.task.take();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Whether it can take another request, as far as is known.
    pub(super) fn is_ready(&mut self) -> bool {
        self.driver.catch_up();
        self.sender.is_ready()
    }

    /// Gives it a task, for an exchange that has to go on whether or not its reply is being read.
    pub(super) fn detach(mut self) {
        self.driver.future.take().map(tokio::spawn);
    }
}

/// Polls once, and whatever is left of the task's budget, for a caller that will not be woken.
fn poll_now<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

impl Driver {
    fn catch_up(&mut self) {
        let _ = poll_now(|_| {
            self.run_if_woken();
            Poll::Ready(())
        });
    }

    fn run_if_woken(&mut self) {
        if self.signal.is_woken.swap(false, SeqCst) {
            let cx = &mut Context::from_waker(&self.waker);
            self.future.take_if(|future| future.as_mut().poll(cx).is_ready());
        }
    }
}

/// hyper gets to close the socket cleanly where that is right. Otherwise this is a reset.
impl Drop for Driver {
    fn drop(&mut self) {
        self.catch_up();
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}
