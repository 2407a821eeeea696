//! The loop itself: the order in which it deals with events, commands and deadlines.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use rustix::event::epoll::Event;
use slab::Slab;

use super::Config;
use super::batch::Batcher;
use super::handle::{Command, Handle};
use super::links::{LoopLink, NewLink, Next};
use super::listeners::LoopListener;
use super::poller::{self, EVENTS, Poller, Token, short};
use super::relays::Relays;
use crate::link::LinkError;

/// A new client takes three rounds: its stream is opened, its relay starts, and its link is woken.
const COMMAND_ROUNDS: usize = 3;

pub(super) struct Loop<'a> {
    handle: Handle,
    poller: Poller,
    relays: Relays<'a>,
    links: Slab<LoopLink>,
    listeners: Slab<LoopListener>,
    /// The keys of those that need a turn. One may repeat.
    due_links: Vec<u32>,
    due_listeners: Vec<u32>,
    commands: Vec<Command>,
    /// When the latest wait ended.
    now: Instant,
}

impl<'a> Loop<'a> {
    pub(super) fn new(config: &'a Config, handle: Handle) -> io::Result<Self> {
        let now = Instant::now();
        let mut poller = Poller::new()?;
        poller.add(handle.event(), Token::Wake)?;
        poller.remind(now, Token::Sweep);
        Ok(Self {
            handle,
            poller,
            relays: Relays::new(config.limits(), Batcher::new(config.driver)?),
            links: Slab::new(),
            listeners: Slab::new(),
            due_links: Vec::new(),
            due_listeners: Vec::new(),
            commands: Vec::new(),
            now,
        })
    }

    pub(super) fn run(mut self) {
        let mut events = Vec::with_capacity(EVENTS);
        while self.run_once(&mut events).is_continue() {}
        drop(self.handle.close());
    }

    /// Links go last, so that all that the others have queued on one shares a write.
    fn run_once(&mut self, events: &mut Vec<Event>) -> ControlFlow<()> {
        let has_work =
            self.relays.has_work() || !self.due_links.is_empty() || !self.due_listeners.is_empty();
        self.now = self.poller.wait(events, !has_work && self.handle.prepare_to_wait());
        self.handle.stop_waiting();
        events.iter().for_each(|event| self.take_event(event));
        self.relays.read_small_messages();
        while let Some(token) = self.poller.next_due(self.now) {
            self.take_deadline(token);
        }
        self.relays.run(&mut self.poller);
        self.run_listeners();
        self.run_commands()?;
        self.run_links();
        Continue(())
    }

    fn take_event(&mut self, event: &Event) {
        match Token::of(event) {
            Token::Relay { key, serial, is_target } => {
                self.relays.take_event(key, serial, is_target, event.flags);
            }
            Token::Link(key) => {
                if let Some(LoopLink { link, .. }) = self.links.get_mut(key as usize) {
                    poller::apply(event.flags, &mut link.driver.input.readiness);
                    self.due_links.push(key);
                }
            }
            Token::Listener(key) => self.due_listeners.push(key),
            Token::Wake | Token::Sweep => {}
        }
    }

    fn take_deadline(&mut self, token: Token) {
        match token {
            Token::Relay { key, .. } => self.relays.take_deadline(key, self.now),
            Token::Link(key) => self.due_links.push(key),
            Token::Listener(key) => self.due_listeners.push(key),
            Token::Sweep => self.poller.remind(self.relays.sweep(self.now), Token::Sweep),
            Token::Wake => {}
        }
    }

    fn run_listeners(&mut self) {
        self.due_listeners.sort_unstable();
        self.due_listeners.dedup();
        self.due_listeners.retain(|&key| {
            let listener = self.listeners.get_mut(key as usize);
            listener
                .is_some_and(|it| it.take_turn(Token::Listener(key), &mut self.poller, self.now))
        });
    }

    fn run_links(&mut self) {
        self.due_links.sort_unstable();
        self.due_links.dedup();
        self.due_links.retain(|&key| {
            let Some(link) = self.links.get_mut(key as usize) else { return false };
            let outcome = match link.take_turn(&mut self.relays, &mut self.poller, self.now) {
                Ok(Next::Turn) => return true,
                Ok(Next::Event) => return false,
                Ok(Next::End(outcome)) => outcome,
                Err(error) => Err(error),
            };
            self.links.remove(key as usize).end(outcome, &mut self.relays, &self.poller);
            false
        });
    }

    fn run_commands(&mut self) -> ControlFlow<()> {
        let mut commands = std::mem::take(&mut self.commands);
        for _ in 0..COMMAND_ROUNDS {
            self.handle.take_commands(&mut commands);
            if commands.is_empty() {
                break;
            }
            // Once for them all. What is added after this is checked as it is added.
            if commands.iter().any(|command| matches!(command, Command::Recheck)) {
                self.drop_abandoned();
            }
            commands.drain(..).try_for_each(|command| self.run_command(command))?;
        }
        self.commands = commands;
        Continue(())
    }

    fn run_command(&mut self, command: Command) -> ControlFlow<()> {
        match command {
            Command::Relay(ends, owner) => self.relays.insert(ends, owner, &mut self.poller),
            Command::Link(link) if !link.ended.is_closed() => self.add_link(*link),
            Command::Listen(listener) if !listener.failed.is_closed() => {
                self.add_listener(*listener)
            }
            Command::Run(work) => work(),
            Command::WakeLink(key) => self.due_links.push(key),
            Command::Link(_) | Command::Listen(_) | Command::Recheck => {}
            Command::Stop => return Break(()),
        }
        Continue(())
    }

    fn add_link(&mut self, link: NewLink) {
        let key = short(self.links.vacant_key());
        if let Err(error) = self.poller.add(&*link.driver.input.socket, Token::Link(key)) {
            return drop(link.ended.send(Err(error.into())));
        }
        let waker = self.handle.link_waker(key);
        self.links.insert(LoopLink::new(link, Token::Link(key), waker, self.now));
        self.due_links.push(key);
    }

    fn add_listener(&mut self, listener: LoopListener) {
        let token = Token::Listener(short(self.listeners.vacant_key()));
        match self.poller.add(&listener.listener, token) {
            Ok(()) => _ = self.listeners.insert(listener),
            Err(error) => drop(listener.failed.send(error)),
        }
    }

    /// Relays go first, so that one that is revoked passes on nothing more of a link that ends.
    fn drop_abandoned(&mut self) {
        self.relays.reset_revoked();
        let abandoned = self.links.iter().filter(|(_, it)| it.link.ended.is_closed());
        for key in Vec::from_iter(abandoned.map(|(key, _)| key)) {
            self.links.remove(key).end(Err(LinkError::Closed), &mut self.relays, &self.poller);
        }
        self.listeners.retain(|_, LoopListener { listener, failed, .. }| {
            let is_abandoned = failed.is_closed();
            if is_abandoned {
                // A successor may keep the socket open.
                self.poller.remove(&*listener);
            }
            !is_abandoned
        });
    }
}
