//! The enclave's end of a control stream: status and logs go out, and a request to drain comes in.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};
use vestibule_transport::link::Stream;
use vestibule_transport::link::control::Message;

use crate::logs;
use crate::state::{Phase, State};

const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// Runs until the parent ends the stream, which it does in answer to our end.
pub(crate) async fn serve(state: &State, stream: Stream) -> io::Result<()> {
    let _awaited = state.controls.subscribe();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let wants_logs = Notify::new();
    tokio::select! {
        ended = listen(state, &mut reader, &wants_logs) => ended,
        Err(error) = report(state, &mut writer, &wants_logs) => Err(error),
    }
}

async fn listen(
    state: &State,
    reader: &mut (impl AsyncRead + Unpin),
    wants_logs: &Notify,
) -> io::Result<()> {
    while let Some(message) = Message::read(reader).await? {
        match message {
            Message::SendLogs => wants_logs.notify_one(),
            // The parent can stop the enclave at will, so this gives it no new power.
            Message::Drain => state.advance(Phase::Draining),
            _ => {}
        }
    }
    Ok(())
}

async fn report(
    state: &State,
    writer: &mut (impl AsyncWrite + Unpin),
    wants_logs: &Notify,
) -> io::Result<()> {
    let (mut phase, mut readiness) = (state.phase.subscribe(), state.readiness.0.subscribe());
    let mut filled = state.filled.subscribe();
    let mut ticks = interval(STATUS_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut become_reader = std::pin::pin!(async {
        wants_logs.notified().await;
        logs::READER.lock().await
    });
    let mut reader = None;
    while *phase.borrow() != Phase::Stopped {
        let status = || Message::Status(state.status());
        let message = tokio::select! {
            biased;
            _ = phase.changed() => status(),
            _ = readiness.changed() => status(),
            _ = filled.changed() => status(),
            _ = ticks.tick() => status(),
            right = &mut become_reader, if reader.is_none() => {
                reader = Some(right);
                continue;
            }
            record = logs::next(), if reader.is_some() => record,
        };
        message.write(writer).await?;
    }
    // It tells whoever asked for a drain whether any client was left.
    Message::Status(state.status()).write(writer).await?;
    writer.shutdown().await
}
