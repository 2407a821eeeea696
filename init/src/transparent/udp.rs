//! Flows of UDP datagrams. Each pair of a program's socket and a destination has a stream to the parent.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncWriteExt, BufReader, split};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::datagram::Datagram;
use vestibule_transport::{RateLimiter, lock};

use super::Tunnel;
use super::packet::Ends;

/// Past it, the flow that has been idle longest ends. Some clients have a new socket for each datagram.
const MAX_FLOWS: usize = 1024;
/// A flow that has been ended lives on until it has sent its queue, so those are bounded too.
const MAX_TASKS: usize = 4 * MAX_FLOWS;
/// As long as RFC 4787 has a NAT remember a flow.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// After a refusal, the parent is not asked again for this long.
const REFUSED_TIME: Duration = Duration::from_secs(1);

/// What may wait for the link: the datagrams of one flow, and the bytes of all. More is dropped.
const QUEUED_DATAGRAMS: usize = 1024;
const QUEUED_BYTES: usize = 8 << 20;
/// What a datagram takes beside its payload.
const OVERHEAD: usize = 128;

static LOG_LIMIT: LazyLock<Mutex<RateLimiter>> =
    LazyLock::new(|| Mutex::new(RateLimiter::new(5, Instant::now())));

pub(super) struct Flows {
    open: Mutex<HashMap<Ends, Flow>>,
    tasks: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

struct Flow {
    queue: mpsc::Sender<Queued>,
    last_used: Instant,
}

struct Queued {
    payload: Vec<u8>,
    _bytes: OwnedSemaphorePermit,
    /// So that the supervisor sends it before it exits.
    _hold: Box<dyn Send + Sync>,
}

impl Default for Flows {
    fn default() -> Self {
        let tasks = Semaphore::new(MAX_TASKS).into();
        Self { open: Mutex::default(), tasks, bytes: Semaphore::new(QUEUED_BYTES).into() }
    }
}

/// Queues a datagram of the program's, or drops it. It never waits.
pub(super) fn forward(tunnel: &Arc<Tunnel>, ends: Ends, payload: &[u8], worker: &Handle) {
    let Flows { open, tasks, bytes } = &tunnel.flows;
    let weight = u32::try_from(payload.len() + OVERHEAD).unwrap_or(u32::MAX);
    let Ok(_bytes) = bytes.clone().try_acquire_many_owned(weight) else { return };
    let queued = Queued { payload: payload.into(), _bytes, _hold: Box::new(tunnel.dialer.hold()) };
    let now = Instant::now();
    let mut open = lock(open);
    if let Some(flow) = open.get_mut(&ends).filter(|flow| !flow.queue.is_closed()) {
        flow.last_used = now;
        return drop(flow.queue.try_send(queued));
    }
    let Ok(task) = tasks.clone().try_acquire_owned() else { return };
    if open.len() >= MAX_FLOWS {
        let oldest = open.iter().min_by_key(|(_, flow)| (!flow.queue.is_closed(), flow.last_used));
        oldest.map(|(&ends, _)| ends).and_then(|ends| open.remove(&ends));
    }
    let (queue, receiver) = mpsc::channel(QUEUED_DATAGRAMS);
    let _ = queue.try_send(queued);
    open.insert(ends, Flow { queue, last_used: now });
    worker.spawn(carry(tunnel.clone(), ends, receiver, task));
}

async fn carry(
    tunnel: Arc<Tunnel>,
    ends: Ends,
    mut queue: mpsc::Receiver<Queued>,
    _task: OwnedSemaphorePermit,
) {
    let destination = lock(&tunnel.names).destination(ends.remote);
    if let Some(destination) = destination {
        match tunnel.dialer.open_datagrams(destination).await {
            Ok(stream) => return drop(relay(&tunnel, ends, queue, stream).await),
            // The program learns only that it was refused.
            Err(error) if lock(&LOG_LIMIT).try_acquire(1, Instant::now()) => {
                tracing::info!("{error}");
            }
            Err(_) => {}
        }
    }
    let refuse = async {
        while queue.recv().await.is_some() {
            tunnel.send(&ends.port_unreachable());
        }
    };
    let _ = timeout(REFUSED_TIME, refuse).await;
}

async fn relay(
    tunnel: &Tunnel,
    ends: Ends,
    mut queue: mpsc::Receiver<Queued>,
    stream: Stream,
) -> io::Result<()> {
    let (from_parent, mut to_parent) = split(stream);
    let send = async {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, 64).await > 0 {
            let mut bytes = Vec::new();
            batch.iter().for_each(|it| Datagram::Payload(&it.payload).append_to(&mut bytes));
            to_parent.write_all(&bytes).await?;
            batch.clear();
        }
        to_parent.shutdown().await
    };
    let receive = async {
        let mut from_parent = BufReader::new(from_parent);
        let mut buffer = Vec::new();
        while let Some(datagram) = Datagram::read(&mut from_parent, &mut buffer).await? {
            tunnel.send(&match datagram {
                Datagram::Payload(payload) => ends.reply(payload),
                Datagram::Unreachable => ends.port_unreachable(),
            });
            lock(&tunnel.flows.open).entry(ends).and_modify(|flow| flow.last_used = Instant::now());
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    };
    // Forgetting the flow closes its queue, which ends it.
    let expire = async {
        loop {
            sleep(IDLE_TIME / 4).await;
            let mut open = lock(&tunnel.flows.open);
            if open.get(&ends).is_some_and(|flow| flow.last_used.elapsed() >= IDLE_TIME) {
                open.remove(&ends);
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
        never = expire => never,
    }
}
