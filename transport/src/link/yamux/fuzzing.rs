//! Drives a session from arbitrary bytes, for the fuzzer and for the seeded tests.

use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::Bytes;

use super::frame::Decoder;
use super::outbox::Transmit;
use super::session::{Session, Settings};
use super::state::StreamState;
use super::{Budget, Role, Traffic};

const WINDOW: u32 = 1024;
const BUDGET: usize = 1 << 20;

/// Reads `script` as the peer's bytes mixed with the owner's calls, and panics if the session
/// holds more than it reserved, or writes anything that its own decoder would refuse.
pub fn run_script(mut script: &[u8]) {
    let budget = Budget::new(BUDGET);
    let settings = Settings { role: Role::Enclave, first_window: WINDOW, budget: budget.clone() };
    let mut session = Session::new(settings);
    let mut listener = Decoder::default();
    let mut owned = Vec::<u32>::new();
    let now = Instant::now();

    while let [action, amount, rest @ ..] = script {
        script = rest;
        let amount = usize::from(*amount);
        let chosen = owned.get(usize::from(action >> 4) % owned.len().max(1)).copied();
        match (action & 15, chosen) {
            (0..=6, _) => {
                let (bytes, rest) = script.split_at(amount.min(script.len()));
                script = rest;
                if session.receive(&Bytes::copy_from_slice(bytes), now).is_err() {
                    break;
                }
                owned.append(&mut session.incoming);
            }
            (7, _) => owned.extend(session.open(&[0; 255][..amount])),
            (8, _) => transmit(&mut session, &mut listener, amount * 64),
            (9, _) if amount == 0 => session.retire(),
            (9, _) => session.review_windows(),
            (10, Some(id)) => {
                if let Poll::Ready(Ok(received)) = session.poll_readable(id, Waker::noop()) {
                    let count = received.len().min(amount * 8);
                    session.consume(id, count);
                }
            }
            (11 | 12, Some(id)) => {
                let traffic = if action & 1 == 0 { Traffic::Small } else { Traffic::Bulk };
                if let Poll::Ready(Ok(capacity)) = session.poll_capacity(id, traffic, Waker::noop())
                {
                    session.send(id, [&[0; 255 * 128][..]].into_iter(), capacity.min(amount * 128));
                }
            }
            (13, Some(id)) => drop(session.finish(id)),
            (14, Some(id)) => {
                session.release(id);
                owned.retain(|&other| other != id);
            }
            _ => session.schedule_writers(),
        }
        let beyond_first = |state: &mut StreamState| state.unread().saturating_sub(WINDOW as usize);
        let held: usize = owned.iter().filter_map(|&id| session.find(id).map(beyond_first)).sum();
        assert!(held <= budget.reserved() && budget.reserved() <= BUDGET);
    }

    session.end();
    for id in owned {
        assert!(session.poll_readable(id, Waker::noop()).is_ready());
        session.release(id);
    }
    assert_eq!(budget.reserved(), 0);
}

fn transmit(session: &mut Session, listener: &mut Decoder, limit: usize) {
    if let Some(Transmit::Bytes(bytes)) = session.outbox.next() {
        let count = bytes.len().min(limit);
        let mut written = &bytes[..count];
        while listener.next(&mut written).expect("whole frames").is_some() {}
        session.outbox.advance(count);
    }
}
