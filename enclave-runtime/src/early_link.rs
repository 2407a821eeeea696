//! Links while there is no server: before the start, for the settings, and after a failed start,
//! for its reason. They carry a control stream and nothing else.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use vestibule_transport::link::{self, Budget, Role, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::control::Message;
use vestibule_transport::{Listener, Socket};

use crate::boxed::BoxError;
use crate::logs;

const MAX_LINKS: usize = 256;
const BUDGET: usize = 1024 * 1024;
/// How long the parent has to read the last messages and end its links.
const CLOSE_TIME: Duration = Duration::from_secs(3);

const NO_SETTINGS: &str = "the enclave waits for its settings: give the proxy --settings FILE";

/// What to do about one of the parent's messages.
struct Step {
    replies: Vec<Message>,
    /// Ends the wait.
    outcome: Option<Vec<u8>>,
}

/// Blocks until a parent has sent settings.
pub(crate) fn receive_settings(listener: Listener) -> io::Result<Vec<u8>> {
    let step = |message| match message {
        Message::Settings(values) => Step { replies: Vec::new(), outcome: Some(values) },
        // A proxy that has settings sends them first.
        Message::TakesEgress => {
            Step { replies: vec![Message::Log(NO_SETTINGS.into())], outcome: None }
        }
        _ => Step { replies: Vec::new(), outcome: None },
    };
    block_on(serve(listener, step))
}

/// Blocks until a parent has taken the queued logs, for up to `wait`, or until a signal.
/// `announce` is called once a signal would end the wait.
pub(crate) fn send_logs(
    listener: Listener,
    wait: Duration,
    announce: impl FnOnce() + Send,
) -> io::Result<()> {
    let step = |message| match message {
        // A gateway asks for nothing else until it has a document, which it will never get.
        Message::SendLogs | Message::Challenge(_) => {
            Step { replies: logs::take_all(), outcome: Some(Vec::new()) }
        }
        _ => Step { replies: Vec::new(), outcome: None },
    };
    block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        announce();
        tokio::select! {
            sent = serve(listener, step) => return sent.map(drop),
            () = sleep(wait) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    })
}

/// It takes a thread, since the caller's may be inside another runtime.
fn block_on<T: Send>(work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let run =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
        let thread =
            std::thread::Builder::new().name("early-link".into()).spawn_scoped(scope, run)?;
        thread.join().map_err(|_| io::Error::other("the link's thread has panicked"))?
    })
}

async fn serve(listener: Listener, step: fn(Message) -> Step) -> io::Result<Vec<u8>> {
    let acceptor = listener.register()?;
    let config = link::Config::new(Budget::new(BUDGET));
    let outcome = Arc::new(SetOnce::new());
    let mut links = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            found = outcome.wait() => {
                let _ = timeout(CLOSE_TIME, links.join_all()).await;
                return Ok(Vec::clone(found));
            }
            Some(_) = links.join_next() => {}
            accepted = acceptor.accept(), if links.len() < MAX_LINKS => {
                links.spawn(serve_link(accepted.register()?, config.clone(), step, outcome.clone()));
            }
        }
    }
}

/// Once there is an outcome it ends the control stream, and the parent then opens a new link.
async fn serve_link(
    socket: Socket,
    config: link::Config,
    step: fn(Message) -> Step,
    outcome: Arc<SetOnce<Vec<u8>>>,
) -> Result<(), BoxError> {
    let (_link, driver) = link::open(socket, Role::Enclave, &config).await?;
    let (first, stream) = oneshot::channel();
    let mut first = Some(first);
    let driver = driver.run(move |stream| drop(first.take().map(|first| first.send(stream))));
    let control = async {
        let mut stream = stream.await?;
        if StreamHeader::read(&mut stream).await? == StreamHeader::Control {
            answer(&mut stream, step, &outcome).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        Ok(())
    };
    tokio::join!(driver, control).1
}

async fn answer(
    stream: &mut Stream,
    step: fn(Message) -> Step,
    outcome: &SetOnce<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let message = tokio::select! {
            biased;
            _ = outcome.wait() => return Ok(()),
            message = Message::read(stream) => message?,
        };
        // With no client to wait for, a drain is done at once.
        let Some(message) = message.filter(|message| *message != Message::Drain) else {
            return Ok(());
        };
        let Step { replies, outcome: found } = step(message);
        for reply in replies {
            reply.write(stream).await?;
        }
        if let Some(found) = found {
            let _ = outcome.set(found);
        }
        tokio::task::coop::consume_budget().await;
    }
}
