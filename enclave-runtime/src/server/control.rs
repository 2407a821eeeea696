//! The enclave's end of a control stream: what the parent asks for, and what we report.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{MissedTickBehavior, interval};
use vestibule_attest::Nonce;
use vestibule_transport::link::{Link, Stream};
use vestibule_transport::protocol::control::Message;

use super::health::Phase;
use super::state::State;
use crate::logs;

const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// A parent that does not read its answers holds up only its own requests.
const QUEUED_ANSWERS: usize = 64;

const OTHER_SETTINGS: &str = "this proxy's settings are ignored: the enclave keeps what it started with until it is restarted";

const NO_SETTINGS: &str = "this proxy's settings are ignored: the manifest that the enclave's runtime \
                           was given declares none";

/// What the parent has subscribed to.
#[derive(Default)]
struct Subscriptions {
    logs: Notify,
    offers: Notify,
}

/// Runs until the parent ends the stream, which it does in answer to our end.
pub(super) async fn serve(state: &State, link: &Link, stream: Stream) -> io::Result<()> {
    let _open = state.links.count_control_stream();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let subscriptions = Subscriptions::default();
    let (answer, answers) = mpsc::channel(QUEUED_ANSWERS);
    tokio::select! {
        biased;
        ended = listen(state, link, &mut reader, &subscriptions, answer) => ended,
        Err(error) = report(state, &mut writer, &subscriptions, answers) => Err(error),
    }
}

async fn listen(
    state: &State,
    link: &Link,
    reader: &mut (impl AsyncRead + Unpin),
    subscriptions: &Subscriptions,
    answer: mpsc::Sender<Message>,
) -> io::Result<()> {
    // Each is granted once, which bounds what a parent can make us hold or ask of the NSM.
    let mut may_add = true;
    let mut may_challenge = true;
    let mut may_compare = true;
    while let Some(message) = Message::read(reader).await? {
        match message {
            Message::SendLogs => subscriptions.logs.notify_one(),
            Message::SendOffers => subscriptions.offers.notify_one(),
            // The parent can stop the enclave at will, so this gives it no new power.
            Message::Drain => state.health.advance(Phase::Draining),
            Message::CreateKeys => state.hooks.create_keys.iter().for_each(|hook| hook()),
            Message::TakesEgress if std::mem::take(&mut may_add) => {
                state.egress.add_link(link.clone());
            }
            Message::Challenge(nonce) if std::mem::take(&mut may_challenge) => {
                let nonce = Nonce::new(nonce).map_err(io::Error::other)?;
                let document =
                    state.endpoint.attest_link(&nonce).await.map_err(io::Error::other)?;
                let _ = answer.send(Message::Document(document.into())).await;
            }
            Message::Settings(sent)
                if std::mem::take(&mut may_compare) && sent != state.settings =>
            {
                let reason = if state.settings.is_empty() { NO_SETTINGS } else { OTHER_SETTINGS };
                let _ = answer.send(Message::Log(reason.into())).await;
            }
            Message::Sign(request) => {
                let slot = state.health.keys.iter().find(|slot| slot.port == request.port);
                let signature = slot.and_then(|slot| slot.sign(&request));
                let _ = answer.send(Message::Signature(signature.unwrap_or_default())).await;
            }
            _ => {}
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

async fn report(
    state: &State,
    writer: &mut (impl AsyncWrite + Unpin),
    subscriptions: &Subscriptions,
    mut answers: mpsc::Receiver<Message>,
) -> io::Result<()> {
    let mut health = state.health.watch();
    let mut phase = state.health.watch_phase();
    let mut readiness = state.health.readiness.0.subscribe();
    let mut full = state.limiter.watch_full();
    let mut ticks = interval(STATUS_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut become_reader = std::pin::pin!(async {
        subscriptions.logs.notified().await;
        logs::READER.lock().await
    });
    let mut log_reader = None;
    let mut sends_offers = false;
    while state.health.phase() != Phase::Stopped {
        let status = || Message::Status(state.status());
        let message = tokio::select! {
            biased;
            () = subscriptions.offers.notified(), if !sends_offers => {
                sends_offers = true;
                health.mark_changed();
                continue;
            }
            _ = health.changed() => {
                for offer in state.health.keys.iter().filter(|_| sends_offers).filter_map(|slot| slot.offer()) {
                    Message::Offer(offer).write(writer).await?;
                }
                status()
            }
            _ = phase.changed() => status(),
            _ = readiness.changed() => status(),
            _ = full.changed() => status(),
            _ = ticks.tick() => status(),
            Some(answer) = answers.recv() => answer,
            guard = &mut become_reader, if log_reader.is_none() => {
                log_reader = Some(guard);
                continue;
            }
            record = logs::next(), if log_reader.is_some() => record,
        };
        message.write(writer).await?;
    }
    Message::Status(state.last_status()).write(writer).await?;
    writer.shutdown().await
}
