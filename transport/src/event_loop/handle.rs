//! Giving a loop its work, from any thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;
use std::{fmt, io};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use super::links::NewLink;
use super::listeners::LoopListener;
use super::{Ends, Owner};
use crate::link::{Driver, LinkError, Stream};
use crate::relay::RelayError;
use crate::{BareSocket, Listener, lock};

/// Gives a loop its work. Clones refer to the same loop, and after that has stopped, work is dropped.
///
/// Callbacks run on the loop's thread, and must not wait. The caller's limits on connections and
/// links are what bounds the loop's queue.
#[derive(Clone)]
pub struct Handle(Arc<Inbox>);

struct Inbox {
    queue: Mutex<Queue>,
    /// Is never read: epoll reports each write to it as an edge.
    event: OwnedFd,
}

#[derive(Default)]
struct Queue {
    commands: Vec<Command>,
    /// Only then does a command cost a system call.
    is_waiting: bool,
    has_stopped: bool,
}

pub(super) enum Command {
    Relay(Ends, Box<dyn Owner>),
    Link(Box<NewLink>),
    Listen(Box<LoopListener>),
    Run(Box<dyn FnOnce() + Send>),
    WakeLink(u32),
    Recheck,
    Stop,
}

/// Something that a loop is doing. It resolves to its result, or to `None` if the loop has stopped.
/// Dropping it before that has the loop abandon the work.
#[derive(Debug)]
#[must_use = "dropping a job abandons it"]
pub struct Job<T> {
    result: oneshot::Receiver<T>,
    handle: Handle,
}

impl Handle {
    pub(super) fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Inbox { queue: Mutex::default(), event })))
    }

    /// Relays between `ends` until both directions have ended, or `owner` is revoked.
    pub fn relay(&self, ends: Ends, owner: Box<dyn Owner>) {
        self.send(Command::Relay(ends, owner));
    }

    /// As [`relay`](Self::relay), for a caller that waits. Dropping the job resets both ends.
    pub fn relay_until_dropped(&self, ends: Ends) -> Job<Result<(), RelayError>> {
        self.job(|ended| Command::Relay(ends, Box::new(ended)))
    }

    /// As [`Driver::run`]. The peer is pinged too, and the link ends once it has sent nothing for
    /// `keepalive_timeout`.
    pub fn drive(
        &self,
        driver: Driver,
        keepalive_timeout: Duration,
        accept: impl FnMut(Stream) + Send + 'static,
    ) -> Job<Result<(), LinkError>> {
        let accept = Box::new(accept);
        self.job(|ended| {
            Command::Link(Box::new(NewLink { driver, keepalive_timeout, accept, ended }))
        })
    }

    /// Gives `accept` each of a listener's connections. The job resolves only if that cannot start.
    pub fn listen(
        &self,
        listener: Listener,
        accept: impl FnMut(BareSocket) + Send + 'static,
    ) -> Job<io::Error> {
        let accept = Box::new(accept);
        self.job(|failed| {
            Command::Listen(Box::new(LoopListener { listener, accept, failed, has_warned: false }))
        })
    }

    /// Calls `work` on the loop's thread.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        self.send(Command::Run(Box::new(work)));
    }

    /// Has the loop ask every [`Owner`] whether it is revoked, before it does what is sent later.
    pub fn recheck(&self) {
        self.send(Command::Recheck);
    }

    /// Waits until the loop has dealt with all that was sent before, dropped jobs included.
    pub async fn turn(&self) {
        let (done, turn) = oneshot::channel::<()>();
        self.run(|| drop(done));
        let _ = turn.await;
    }

    pub(super) fn stop(&self) {
        self.send(Command::Stop);
    }

    fn job<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Job<T> {
        let (sender, result) = oneshot::channel();
        self.send(command(sender));
        Job { result, handle: self.clone() }
    }

    fn send(&self, command: Command) {
        let mut queue = lock(&self.0.queue);
        if queue.has_stopped {
            // Dropping a stream may send another command.
            drop(queue);
            return;
        }
        queue.commands.push(command);
        if std::mem::take(&mut queue.is_waiting) {
            drop(queue);
            let _ = rustix::io::write(&self.0.event, &1_u64.to_ne_bytes());
        }
    }

    pub(super) fn event(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }

    /// Says whether the loop may block, and if so has the next command wake it.
    pub(super) fn prepare_to_wait(&self) -> bool {
        let mut queue = lock(&self.0.queue);
        queue.is_waiting = queue.commands.is_empty();
        queue.is_waiting
    }

    pub(super) fn stop_waiting(&self) {
        lock(&self.0.queue).is_waiting = false;
    }

    /// Swaps the commands into `empty`.
    pub(super) fn take_commands(&self, empty: &mut Vec<Command>) {
        std::mem::swap(&mut lock(&self.0.queue).commands, empty);
    }

    /// Refuses all further commands, and returns those that are left.
    pub(super) fn close(&self) -> Vec<Command> {
        let mut queue = lock(&self.0.queue);
        queue.has_stopped = true;
        std::mem::take(&mut queue.commands)
    }

    pub(super) fn link_waker(&self, key: u32) -> Waker {
        Arc::new(LinkWaker { handle: self.clone(), key }).into()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

struct LinkWaker {
    handle: Handle,
    key: u32,
}

impl Wake for LinkWaker {
    fn wake(self: Arc<Self>) {
        self.handle.send(Command::WakeLink(self.key));
    }
}

impl Owner for oneshot::Sender<Result<(), RelayError>> {
    fn is_revoked(&self) -> bool {
        self.is_closed()
    }

    fn ended(self: Box<Self>, outcome: Result<(), RelayError>) {
        let _ = self.send(outcome);
    }
}

impl<T> Job<T> {
    /// Its result, if it has one by now.
    pub fn try_result(&mut self) -> Option<T> {
        self.result.try_recv().ok()
    }
}

impl<T> Future for Job<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        Poll::Ready(ready!(Pin::new(&mut self.result).poll(cx)).ok())
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        if !self.result.is_terminated() {
            self.result.close();
            self.handle.recheck();
        }
    }
}
