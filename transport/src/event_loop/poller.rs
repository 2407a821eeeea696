//! What a loop waits for: edge-triggered events from epoll, and a few deadlines.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::net::readiness::Readiness;

/// The most events that one wait takes.
pub(super) const EVENTS: usize = 256;

/// Deadlines that are closer together share one setting of the timer.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

const INPUT: EventFlags =
    EventFlags::IN.union(EventFlags::RDHUP).union(EventFlags::PRI).union(EventFlags::ET);

/// What an event or a deadline is for. Each number is a key in a slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Token {
    /// The inbox or the timer, which only end the wait.
    Wake,
    Link(u32),
    Listener(u32),
    /// A socket's registration outlives it while a child process has a copy, and its key is used
    /// again. The serial number tells the two apart.
    Relay {
        key: u32,
        serial: u16,
        is_target: bool,
    },
    /// The check of all relays for idleness.
    Sweep,
}

pub(super) struct Poller {
    epoll: OwnedFd,
    deadlines: BinaryHeap<Reverse<(Instant, Token)>>,
    /// A time-out on the wait itself would start and cancel a timer for every request of a lone client.
    timer: OwnedFd,
    /// When the timer goes off, if it has yet to.
    alarm: Option<Instant>,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            deadlines: BinaryHeap::new(),
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            alarm: None,
        };
        poller.add(&poller.timer, Token::Wake)?;
        Ok(poller)
    }

    /// Watches for input and hang-ups.
    pub(super) fn add(&self, socket: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, token.encode(), INPUT)?)
    }

    /// A socket that is watched for output may wake us whenever its peer reads, so only one that has
    /// been full is.
    pub(super) fn watch_output(
        &self,
        socket: impl AsFd,
        token: Token,
        is_on: bool,
    ) -> io::Result<()> {
        let flags = if is_on { INPUT | EventFlags::OUT } else { INPUT };
        Ok(epoll::modify(&self.epoll, socket, token.encode(), flags)?)
    }

    pub(super) fn remove(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// A deadline cannot be withdrawn, so its subject must bear being reminded for nothing.
    pub(super) fn remind(&mut self, time: Instant, token: Token) {
        self.deadlines.push(Reverse((time, token)));
    }

    /// Fills `events`. If it `may_block`, it waits for one, or for the next deadline. It returns the time.
    pub(super) fn wait(&mut self, events: &mut Vec<Event>, may_block: bool) -> Instant {
        if may_block
            && let Some(&Reverse((time, _))) = self.deadlines.peek()
            && self.alarm.is_none_or(|alarm| time + SHORTEST_WAIT < alarm)
        {
            self.set_alarm(time);
        }
        events.clear();
        let timeout = (!may_block).then(Timespec::default);
        // With these arguments, only a signal makes it fail.
        let _ = epoll::wait(&self.epoll, spare_capacity(events), timeout.as_ref());
        let now = Instant::now();
        self.alarm.take_if(|alarm| *alarm <= now);
        now
    }

    /// The timer starts after the clock is read, so it never goes off before `alarm`.
    fn set_alarm(&mut self, time: Instant) {
        let now = Instant::now();
        let wait = time.saturating_duration_since(now).max(SHORTEST_WAIT);
        let it_value = wait.try_into().expect("an instant is within a timespec's range");
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .expect("the time is valid");
        self.alarm = Some(now + wait);
    }

    pub(super) fn next_due(&mut self, now: Instant) -> Option<Token> {
        let &Reverse((time, token)) = self.deadlines.peek()?;
        (time <= now).then(|| self.deadlines.pop()).map(|_| token)
    }
}

/// Adds an event to `readiness`, and says whether all that it changes is that there is input.
pub(super) fn apply(flags: EventFlags, readiness: &mut Readiness) -> bool {
    let hung_up = flags.intersects(EventFlags::HUP | EventFlags::ERR);
    let must_drain = hung_up || flags.intersects(EventFlags::RDHUP | EventFlags::PRI);
    let has_input = must_drain || flags.contains(EventFlags::IN);
    let became_writable = !readiness.writable && (hung_up || flags.contains(EventFlags::OUT));
    readiness.hung_up |= hung_up;
    readiness.must_drain |= must_drain;
    readiness.readable |= has_input;
    readiness.writable |= became_writable;
    has_input && !must_drain && !became_writable
}

impl Token {
    fn encode(self) -> EventData {
        let (kind, serial, key) = match self {
            Self::Wake | Self::Sweep => (0, 0, 0),
            Self::Link(key) => (1, 0, key),
            Self::Listener(key) => (2, 0, key),
            Self::Relay { key, serial, is_target } => (3 + u64::from(is_target), serial, key),
        };
        EventData::new_u64(kind << 48 | u64::from(serial) << 32 | u64::from(key))
    }

    pub(super) fn of(event: &Event) -> Self {
        let [_, kind, s0, s1, key @ ..] = { event.data }.u64().to_be_bytes();
        let key = u32::from_be_bytes(key);
        match kind {
            0 => Self::Wake,
            1 => Self::Link(key),
            2 => Self::Listener(key),
            _ => Self::Relay { key, serial: u16::from_be_bytes([s0, s1]), is_target: kind == 4 },
        }
    }
}

/// A slab's key, as tokens hold it.
pub(super) fn short(key: usize) -> u32 {
    u32::try_from(key).expect("there are fewer descriptors")
}
