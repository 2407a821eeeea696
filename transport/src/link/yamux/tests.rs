//! Two sessions wired together in memory, under schedules that proptest picks.

use std::io::ErrorKind;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use proptest::prelude::*;

use super::frame::{ACK, FIN, FrameKind, Header, RECALL, RETURN, RST, SYN};
use super::outbox::Transmit;
use super::session::{Session, Settings};
use super::{Budget, OpenError, Role, Traffic, Violation};

const WINDOW: u32 = 16 * 1024;

fn session(role: Role, budget: &Budget) -> Session {
    Session::new(Settings { role, first_window: WINDOW, budget: budget.clone() })
}

impl Session {
    fn feed(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        self.recall_loans();
        self.receive(&Bytes::copy_from_slice(bytes), Instant::now())
    }
}

fn pair() -> (Session, Session) {
    let budget = Budget::new(1 << 30);
    (session(Role::Parent, &budget), session(Role::Enclave, &budget))
}

/// Moves up to `limit` bytes from one session's outbox into the other.
fn carry(from: &mut Session, to: &mut Session, mut limit: usize) {
    while let (1.., Some(Transmit::Bytes(bytes))) = (limit, from.outbox.next()) {
        let count = bytes.len().min(limit);
        to.feed(&bytes[..count]).unwrap();
        from.outbox.advance(count);
        limit -= count;
    }
    from.schedule_writers();
}

fn settle(a: &mut Session, b: &mut Session) {
    while !(a.outbox.is_empty() && b.outbox.is_empty()) {
        carry(a, b, usize::MAX);
        carry(b, a, usize::MAX);
    }
}

fn write(session: &mut Session, id: u32, bytes: &[u8]) -> usize {
    let traffic = if bytes.len() < super::BULK_SIZE { Traffic::Small } else { Traffic::Bulk };
    let Poll::Ready(Ok(capacity)) = session.poll_capacity(id, traffic, Waker::noop()) else {
        return 0;
    };
    let count = capacity.min(bytes.len());
    session.send(id, [bytes].into_iter(), count);
    count
}

/// Reads up to `limit` bytes into `into`, and returns how the stream ended if it has.
fn read(
    session: &mut Session,
    id: u32,
    limit: usize,
    into: &mut Vec<u8>,
) -> Option<Result<(), ErrorKind>> {
    match session.poll_readable(id, Waker::noop()) {
        Poll::Pending => None,
        Poll::Ready(Err(error)) => Some(Err(error.kind())),
        Poll::Ready(Ok(received)) if received.is_empty() => Some(Ok(())),
        Poll::Ready(Ok(received)) => {
            let count = received.len().min(limit);
            crate::buffer::first_bytes(received.slices(), count)
                .for_each(|slice| into.extend_from_slice(slice));
            session.consume(id, count);
            None
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Finish,
    FinishAndLeave,
    Leave,
}

/// One stream that carries `bytes` from the parent to the enclave.
struct Transfer {
    id: u32,
    bytes: Vec<u8>,
    ending: Option<Ending>,
    sent: usize,
    received: Vec<u8>,
    outcome: Option<Result<(), ErrorKind>>,
}

impl Transfer {
    fn write(&mut self, parent: &mut Session, limit: usize) {
        let rest = &self.bytes[self.sent..];
        if !rest.is_empty() {
            self.sent += write(parent, self.id, &rest[..rest.len().min(limit)]);
            return;
        }
        let ending = self.ending.take();
        if let Some(Ending::Finish | Ending::FinishAndLeave) = ending {
            parent.finish(self.id).unwrap();
        }
        if let Some(Ending::Leave | Ending::FinishAndLeave) = ending {
            parent.release(self.id);
        }
    }

    fn read(&mut self, enclave: &mut Session, limit: usize) {
        if enclave.find(self.id).is_some() {
            self.outcome = read(enclave, self.id, limit, &mut self.received);
        }
    }
}

fn amount() -> impl Strategy<Value = usize> {
    prop_oneof![1..16usize, 1..5000usize, 1..200_000usize]
}

fn any_frame() -> impl Strategy<Value = Vec<u8>> {
    let kinds = [FrameKind::Data, FrameKind::Data, FrameKind::WindowUpdate, FrameKind::Ping];
    let flags = prop_oneof![4 => Just(0), 1 => Just(SYN), 1 => 0..64u16];
    let value = prop_oneof![30 => 0..9000u32, 1 => any::<u32>()];
    (prop::sample::select(kinds.to_vec()), flags, 1..8u32, value).prop_map(
        |(kind, flags, stream, value)| {
            let body = if kind == FrameKind::Data { value.min(9000) } else { 0 };
            [&Header { kind, flags, stream, value }.encode()[..], &vec![7; body as usize]].concat()
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn every_byte_arrives_in_order_and_only_a_finished_stream_ends_cleanly(
        plans in prop::collection::vec(
            (amount(), prop::sample::select(vec![Ending::Finish, Ending::FinishAndLeave, Ending::Leave])), 1..6),
        schedule in prop::collection::vec((0..5u8, any::<prop::sample::Index>(), amount()), 0..300),
    ) {
        // So small that windows are recalled in the middle of transfers.
        let budget = Budget::new(1 << 19);
        let mut parent = session(Role::Parent, &budget);
        let mut enclave = session(Role::Enclave, &budget);
        let mut transfers: Vec<_> = plans.iter().zip(1..).map(|(&(length, ending), salt): (_, u8)| Transfer {
            id: parent.open(b"").unwrap(),
            bytes: (0..=250u8).cycle().map(|byte| byte.wrapping_mul(salt)).take(length).collect(),
            ending: Some(ending),
            sent: 0,
            received: Vec::new(),
            outcome: None,
        }).collect();

        for (action, which, limit) in schedule {
            match action {
                0 => which.get_mut(&mut transfers).write(&mut parent, limit),
                1 => which.get_mut(&mut transfers).read(&mut enclave, limit),
                2 => carry(&mut parent, &mut enclave, limit),
                3 => carry(&mut enclave, &mut parent, limit),
                _ => (0..limit % 200).for_each(|_| enclave.review_windows()),
            }
        }
        for _ in 0..200 {
            for transfer in &mut transfers {
                transfer.write(&mut parent, usize::MAX);
                transfer.read(&mut enclave, usize::MAX);
            }
            carry(&mut parent, &mut enclave, usize::MAX);
            settle(&mut parent, &mut enclave);
        }

        for (transfer, (_, ending)) in transfers.iter().zip(plans) {
            prop_assert!(transfer.received == transfer.bytes);
            let expected = if let Ending::Leave = ending { Err(ErrorKind::ConnectionReset) } else { Ok(()) };
            prop_assert_eq!(transfer.outcome, Some(expected));
            parent.release(transfer.id);
            enclave.release(transfer.id);
        }
        prop_assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn no_mix_of_frames_and_calls_breaks_a_session(
        steps in prop::collection::vec(prop_oneof![
            any_frame().prop_map(|frame| frame.chunks(255).flat_map(|piece| {
                [&[0, u8::try_from(piece.len()).unwrap()], piece].concat()
            }).collect::<Vec<u8>>()),
            (0..16u8, 7..16u8, any::<u8>()).prop_map(|(stream, call, amount)| vec![stream << 4 | call, amount]),
        ], 1..80),
    ) {
        super::fuzzing::run_script(&steps.concat());
    }

    #[test]
    fn no_frames_make_a_session_hold_more_than_it_reserved(
        frames in prop::collection::vec(any_frame(), 1..60),
        piece in 1..20_000usize,
    ) {
        let budget = Budget::new(1 << 30);
        let mut enclave = session(Role::Enclave, &budget);
        for bytes in frames.concat().chunks(piece) {
            if enclave.feed(bytes).is_err() {
                break;
            }
            let _ = enclave.open(b"");
            let held: usize = (1..8).filter_map(|id| Some(enclave.find(id)?.received.len())).max().unwrap_or(0);
            prop_assert!(held <= WINDOW as usize);
        }
        drop(enclave);
        prop_assert_eq!(budget.reserved(), 0);
    }
}

#[test]
fn each_breach_of_the_protocol_is_named() {
    let open = Header::data(1, SYN, 0);
    for (frames, expected) in [
        (vec![Header::data(2, SYN, 0)], Violation::BadOpen { stream: 2 }),
        (vec![open, open], Violation::BadOpen { stream: 1 }),
        (vec![Header::go_away(), open], Violation::BadOpen { stream: 1 }),
        (
            vec![Header::data(1, SYN, WINDOW + 1)],
            Violation::WindowExceeded { stream: 1, length: WINDOW + 1, credit: WINDOW },
        ),
        (
            vec![Header::data(1, SYN | FIN, 0), Header::data(1, 0, 1)],
            Violation::DataAfterEnd { stream: 1 },
        ),
        (
            vec![open, Header::window_update(1, 0, u32::MAX)],
            Violation::CreditOverflow { stream: 1 },
        ),
        (
            vec![open, Header::window_update(1, RETURN, WINDOW + 1)],
            Violation::CreditUnderflow { stream: 1, returned: WINDOW + 1, credit: WINDOW },
        ),
        (vec![Header { value: 2, ..Header::go_away() }], Violation::GoAway { code: 2 }),
    ] {
        let bytes: Vec<u8> = frames.iter().flat_map(Header::encode).collect();
        assert_eq!(pair().1.feed(&bytes), Err(expected));
    }
    assert_eq!(pair().1.feed(&[9; 12]), Err(Violation::UnknownFrame { version: 9, kind: 9 }));
}

#[test]
fn a_frame_that_began_before_its_stream_was_opened_is_skipped() {
    let (mut parent, _) = pair();
    parent.feed(&Header::data(1, FIN, 4 * WINDOW).encode()).unwrap();
    let id = parent.open(b"").unwrap();
    parent.feed(&vec![0; 4 * WINDOW as usize]).unwrap();
    assert!(parent.poll_readable(id, Waker::noop()).is_pending());
}

#[test]
fn a_slow_reader_keeps_its_bytes_and_not_the_block_that_they_came_in() {
    let body: Vec<u8> = (0..=250).cycle().take(WINDOW as usize).collect();
    for give_back in [Session::recall_loans, Session::end] {
        let (_, mut enclave) = pair();
        let block = [&Header::data(1, SYN, WINDOW).encode()[..], &body].concat().into();
        enclave.receive(&block, Instant::now()).unwrap();
        assert_eq!(std::mem::take(&mut enclave.incoming), [1]);
        let mut received = Vec::new();
        read(&mut enclave, 1, 100, &mut received);
        assert!(!block.is_unique());
        give_back(&mut enclave);
        assert!(block.is_unique());
        read(&mut enclave, 1, usize::MAX, &mut received);
        assert!(received == body);
    }
}

#[test]
fn a_ping_is_answered_and_timed() {
    let (mut parent, mut enclave) = pair();
    let start = Instant::now();
    parent.ping(start);
    carry(&mut parent, &mut enclave, usize::MAX);
    let pong = Header::ping(ACK, 0).encode();
    assert_eq!(enclave.outbox.next(), Some(Transmit::Bytes(&pong)));
    parent.receive(&Bytes::copy_from_slice(&pong), start + Duration::from_millis(3)).unwrap();
    assert_eq!(parent.round_trip, Some(Duration::from_millis(3)));
}

#[test]
fn a_flood_of_opens_resets_or_pings_ends_the_link() {
    type NthFrame = fn(u32) -> Header;
    let floods: [(_, NthFrame); 3] = [
        ("opens", |n| Header::data(2 * n + 1, SYN, 0)),
        ("resets", |n| Header::data(n, RST, 0)),
        ("pings", |n| Header::ping(SYN, n)),
    ];
    for (of, frame) in floods {
        let bytes: Vec<u8> = (0..5000).flat_map(|n| frame(n).encode()).collect();
        assert_eq!(pair().1.feed(&bytes), Err(Violation::Flood { of }));
    }
}

#[test]
fn slow_pings_whose_acks_go_unread_end_the_link() {
    let (_, mut enclave) = pair();
    let pings = Header::ping(SYN, 7).encode().repeat(1000).into();
    let start = Instant::now();
    let outcome = (0..200)
        .try_for_each(|second| enclave.receive(&pings, start + Duration::from_secs(second)));
    assert!(matches!(outcome, Err(Violation::UnreadAcks { .. })));
}

#[test]
fn no_flood_of_clients_makes_our_own_side_look_hostile() {
    let (mut parent, mut enclave) = pair();
    for _ in 0..5 {
        let mut opened = 0;
        while let Ok(id) = parent.open(b"header") {
            parent.release(id);
            opened += 1;
        }
        assert_eq!(opened, 4096);
        settle(&mut parent, &mut enclave);
    }
}

/// Sends `length` bytes to a reader that keeps up, and returns how many round trips that took.
fn upload(parent: &mut Session, enclave: &mut Session, id: u32, length: usize) -> usize {
    static BYTES: [u8; 1 << 16] = [0; _];
    let mut left = length;
    let mut round_trips = 0;
    while left > 0 {
        while left > 0
            && let count @ 1.. = write(parent, id, &BYTES[..left.min(BYTES.len())])
        {
            left -= count;
            carry(parent, enclave, usize::MAX);
        }
        carry(parent, enclave, usize::MAX);
        let unread = enclave.find(id).unwrap().unread();
        enclave.consume(id, unread);
        settle(parent, enclave);
        round_trips += 1;
    }
    round_trips
}

#[test]
fn streams_that_have_gone_idle_give_their_windows_back() {
    let budget = Budget::new(16 << 20);
    let mut parent = session(Role::Parent, &budget);
    let mut enclave = session(Role::Enclave, &budget);
    let upload_anew = |parent: &mut Session, enclave: &mut Session| {
        let id = parent.open(b"").unwrap();
        upload(parent, enclave, id, 2 << 20)
    };
    let when_empty = upload_anew(&mut parent, &mut enclave);
    let when_spent = (0..100).map(|_| upload_anew(&mut parent, &mut enclave)).last().unwrap();
    assert!(when_spent > 4 * when_empty);

    while enclave.needs_review {
        enclave.review_windows();
    }
    let spare = |&id| parent.find(id).unwrap().send_credit.saturating_sub(WINDOW) as usize;
    let outstanding: usize = enclave.incoming.iter().map(spare).sum();
    assert!(outstanding > 4 << 20 && budget.reserved() == outstanding);
    settle(&mut parent, &mut enclave);
    assert_eq!(budget.reserved(), 0);
    assert_eq!(upload(&mut parent, &mut enclave, 1, 2 << 20), when_empty);
}

#[test]
fn a_recall_grants_nothing_and_a_peer_that_ignores_it_keeps_its_credit() {
    let (mut parent, mut enclave) = pair();
    let id = parent.open(b"").unwrap();
    upload(&mut parent, &mut enclave, id, 2 << 20);
    while enclave.needs_review {
        enclave.review_windows();
    }
    let recall = Header::window_update(id, RECALL, 0).encode();
    assert_eq!(enclave.outbox.next(), Some(Transmit::Bytes(&recall)));
    enclave.outbox.advance(recall.len());
    let credit = parent.find(id).unwrap().send_credit as usize;
    assert!(credit > 1 << 20);
    assert_eq!(upload(&mut parent, &mut enclave, id, credit), 1);
}

#[test]
fn a_stream_whose_input_has_ended_reserves_only_what_is_unread() {
    let budget = Budget::new(1 << 30);
    let mut parent = session(Role::Parent, &budget);
    let mut enclave = session(Role::Enclave, &budget);
    let id = parent.open(b"").unwrap();
    upload(&mut parent, &mut enclave, id, 2 << 20);
    assert_eq!(write(&mut parent, id, &[0; 20_000]), 20_000);
    parent.finish(id).unwrap();
    settle(&mut parent, &mut enclave);
    assert_eq!(budget.reserved(), 20_000 - WINDOW as usize);
}

#[test]
fn a_spent_budget_refuses_no_stream() {
    let mut parent = session(Role::Parent, &Budget::new(0));
    let mut enclave = session(Role::Enclave, &Budget::new(0));
    for _ in 0..20_000 {
        let id = parent.open(b"").unwrap();
        upload(&mut parent, &mut enclave, id, 1);
    }
    assert_eq!((enclave.incoming.len(), parent.last_refusal), (20_000, None));
}

#[test]
fn bulk_streams_go_round_robin_and_small_messages_pass_them() {
    let (mut parent, _) = pair();
    let ids: Vec<u32> = (0..5).map(|_| parent.open(b"").unwrap()).collect();
    let (small, bulk) = ids.split_first().unwrap();
    for &id in bulk {
        parent.feed(&Header::window_update(id, 0, 1 << 30).encode()).unwrap();
    }
    let block = vec![0; 100_000];
    let mut order = Vec::new();
    for _ in 0..12 {
        // Each writes all that it may, and the first always asks first.
        for &id in bulk {
            while write(&mut parent, id, &block) > 0 {
                order.push(id);
            }
        }
        assert_eq!(write(&mut parent, *small, b"urgent"), 6);
        assert!(parent.outbox.len() < 2 * block.len());
        while let Some(Transmit::Bytes(bytes)) = parent.outbox.next() {
            let count = bytes.len();
            parent.outbox.advance(count);
        }
        parent.schedule_writers();
    }
    assert_eq!(order[1..], bulk.repeat(3)[..11]);
}

#[test]
fn retiring_keeps_a_stream_that_crossed_the_request() {
    let (mut parent, mut enclave) = pair();
    enclave.retire();
    let id = parent.open(b"late").unwrap();
    settle(&mut enclave, &mut parent);
    assert_eq!(enclave.incoming, [id]);
    assert_eq!(parent.open(b""), Err(OpenError::Closed));
    assert!(!parent.is_drained() && !enclave.is_drained());
    parent.release(id);
    enclave.release(id);
    settle(&mut parent, &mut enclave);
    assert!(parent.is_drained() && enclave.is_drained());
}

#[test]
fn a_link_retires_before_its_stream_ids_run_out() {
    let (mut parent, mut enclave) = pair();
    parent.next_id = u32::MAX;
    assert_eq!(parent.open(b""), Ok(u32::MAX));
    assert_eq!(parent.open(b""), Err(OpenError::Closed));
    settle(&mut parent, &mut enclave);
    assert_eq!(enclave.incoming, [u32::MAX]);
    assert!(parent.is_retiring() && enclave.is_retiring());
}

#[test]
fn a_loop_hears_of_a_split_frame_only_once_there_is_enough_to_pass_on() {
    let (mut parent, _) = pair();
    let id = parent.open(b"").unwrap();
    parent.find(id).unwrap().token = Some(7);
    parent.feed(&Header::data(id, 0, 9000).encode()).unwrap();
    for (length, changed) in [(50, &[][..]), (8900, &[7]), (49, &[]), (1, &[7])] {
        parent.feed(&vec![0; length]).unwrap();
        assert_eq!(std::mem::take(&mut parent.changed), changed);
    }
}
