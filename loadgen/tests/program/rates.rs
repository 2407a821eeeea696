//! Open load: fixed rates, and sweeps of them. Times are only bounded from below, by sleeps.

use std::thread;
use std::time::{Duration, Instant};

use crate::program::{number, run};
use crate::servers::{Action, OK, Scripted};

#[test]
fn requests_go_when_they_are_due_and_are_timed_from_then() {
    let server = Scripted::start(|number| {
        if number == 50 {
            thread::sleep(Duration::from_secs(1));
        }
        Action::Reply(OK)
    });
    let start = Instant::now();
    let run = run(&format!("http {} --rate 200 -d 2s -c 1 --json out.json", server.url));
    let json = run.succeeded().json("out.json");
    // One request in 400 was slow, but half of them fell due during the pause.
    assert_eq!(json["requests"], 400);
    assert!(number(&json["latency_us"]["p99"]) > 900_000.0, "{json}");
    for (received, index) in server.received().iter().zip(0..) {
        let due = start + Duration::from_millis(5 * index);
        assert!(received.time >= due, "{index} went before it was due");
    }
}

#[test]
fn a_sweep_sorts_its_rates_and_accounts_for_the_backlog() {
    // One connection to it can carry at most 50 requests a second.
    let server = Scripted::with_delay(20);
    let run = run(&format!("http {} --rate 400,2 -d 1s -c 1 --json out.json", server.url));
    let json = run.succeeded().json("out.json");
    assert_ne!(json["knee"], 400);
    let last = &json["steps"][1];
    assert_eq!((number(&last["offered_rate"]), number(&last["errors"])), (400.0, 0.0));
    assert_eq!(number(&last["requests"]) + number(&last["unsent"]), 400.0);
}

#[test]
fn a_sweep_without_rates_first_runs_flat_out() {
    let url = Scripted::with_delay(0).url;
    run(&format!("http {url} --sweep -d 10ms --expect-status 404")).failed(1, "flat out: ");
}
