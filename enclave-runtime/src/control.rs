//! The enclave's end of a control stream: what the parent asks for, and what we report.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{MissedTickBehavior, interval};
use vestibule_attest::Nonce;
use vestibule_transport::link::{Link, Stream};
use vestibule_transport::protocol::control::Message;

use crate::logs;
use crate::state::{Phase, State};

const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// A parent that does not read its answers holds up only its own requests.
const QUEUED_ANSWERS: usize = 64;

/// What the parent has subscribed to.
#[derive(Default)]
struct Wishes {
    logs: Notify,
    offers: Notify,
}

/// Runs until the parent ends the stream, which it does in answer to our end.
pub(crate) async fn serve(state: &State, link: &Link, stream: Stream) -> io::Result<()> {
    let _awaited = state.controls.subscribe();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (wishes, (answer, answers)) = (Wishes::default(), mpsc::channel(QUEUED_ANSWERS));
    tokio::select! {
        biased;
        ended = listen(state, link, &mut reader, &wishes, answer) => ended,
        Err(error) = report(state, &mut writer, &wishes, answers) => Err(error),
    }
}

async fn listen(
    state: &State,
    link: &Link,
    reader: &mut (impl AsyncRead + Unpin),
    wishes: &Wishes,
    answer: mpsc::Sender<Message>,
) -> io::Result<()> {
    // Each is granted once, which bounds what a parent can make us hold or ask of the NSM.
    let (mut may_add, mut may_challenge) = (true, true);
    while let Some(message) = Message::read(reader).await? {
        match message {
            Message::SendLogs => wishes.logs.notify_one(),
            Message::SendOffers => wishes.offers.notify_one(),
            // The parent can stop the enclave at will, so this gives it no new power.
            Message::Drain => state.advance(Phase::Draining),
            Message::CreateKeys => state.parts.allow_creation(),
            Message::TakesEgress if std::mem::take(&mut may_add) => {
                state.egress.add_link(link.clone());
            }
            Message::Challenge(nonce) if std::mem::take(&mut may_challenge) => {
                let nonce = Nonce::new(nonce).map_err(io::Error::other)?;
                let document =
                    state.endpoint.attest_link(&nonce).await.map_err(io::Error::other)?;
                let _ = answer.send(Message::Document(document.into())).await;
            }
            Message::Sign(request) => {
                let slot = state.keys().find(|slot| slot.port == request.port);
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
    wishes: &Wishes,
    mut answers: mpsc::Receiver<Message>,
) -> io::Result<()> {
    let (mut phase, mut readiness) = (state.phase.subscribe(), state.readiness.0.subscribe());
    let (mut filled, mut news) = (state.filled.subscribe(), state.news.subscribe());
    let mut ticks = interval(STATUS_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut become_reader = std::pin::pin!(async {
        wishes.logs.notified().await;
        logs::READER.lock().await
    });
    let (mut reader, mut sends_offers) = (None, false);
    while *phase.borrow() != Phase::Stopped {
        let status = || Message::Status(state.status());
        let message = tokio::select! {
            biased;
            () = wishes.offers.notified(), if !sends_offers => {
                sends_offers = true;
                news.mark_changed();
                continue;
            }
            _ = news.changed() => {
                for offer in state.keys().filter(|_| sends_offers).filter_map(|slot| slot.offer()) {
                    Message::Offer(offer).write(writer).await?;
                }
                status()
            }
            _ = phase.changed() => status(),
            _ = readiness.changed() => status(),
            _ = filled.changed() => status(),
            _ = ticks.tick() => status(),
            Some(answer) = answers.recv() => answer,
            right = &mut become_reader, if reader.is_none() => {
                reader = Some(right);
                continue;
            }
            record = logs::next(), if reader.is_some() => record,
        };
        message.write(writer).await?;
    }
    Message::Status(state.last_status()).write(writer).await?;
    writer.shutdown().await
}
