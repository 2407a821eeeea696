//! `turns`: the clients that `cargo xtask peers` drives.

use std::process::{Command, Output};

use vestibule_measure::turns::Turn;

use crate::program::PROGRAM;
use crate::servers::{Action, OK, SERVER_ERROR, Scripted};

const CLIENTS: usize = 3;

fn two_turns(server: &Scripted, more: &str) -> Output {
    let script = format!(
        "printf '20\\n20\\n' | \"$0\" turns \"$1\" --clients {CLIENTS} --reply-bytes 2 {more}"
    );
    Command::new("sh").args(["-c", &script, PROGRAM, &server.url]).output().unwrap()
}

#[test]
fn connections_outlast_a_turn_and_every_request_is_counted() {
    let server = Scripted::start(|_| Action::Reply(OK));
    let output = String::from_utf8(two_turns(&server, "").stdout).unwrap();
    let turns: Vec<Turn> = output.lines().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_eq!(turns.len(), 2);
    // Each client makes one request before the first turn.
    assert_eq!(turns[0].units + turns[1].units, (server.requests() - CLIENTS) as f64);
    assert_eq!(server.connections(), CLIENTS);
}

#[test]
fn new_connections_carry_one_request_each() {
    let server = Scripted::start(|_| Action::Reply(OK));
    assert!(two_turns(&server, "--new-connections").status.success());
    assert_eq!(server.connections(), server.requests());
}

#[test]
fn a_turn_with_a_failed_request_has_no_figures() {
    let server = Scripted::start(|n| Action::Reply(if n == CLIENTS { SERVER_ERROR } else { OK }));
    let output = two_turns(&server, "");
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stdout, b"ready\n");
    assert!(String::from_utf8(output.stderr).unwrap().contains("status 500"));
}
