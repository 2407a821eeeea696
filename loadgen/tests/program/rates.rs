//! Open load: fixed rates, and sweeps of them.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::program::{Running, number, run};
use crate::servers::{Act, OK, Scripted};

#[test]
fn a_server_pause_shows_in_p99_and_is_not_the_generators() {
    let server = Scripted::start(|number| {
        if number == 50 {
            thread::sleep(Duration::from_secs(1));
        }
        Act::Reply(OK)
    });
    let start = Instant::now();
    let run = run(&format!("http {} --rate 200 -d 2s -c 1 --json out.json", server.url));
    let json = run.succeeded().json("out.json");
    // One request in 400 was slow, but half of them fell due during the pause.
    assert_eq!(json["requests"], 400);
    assert!(number(&json["latency_us"]["p99"]) > 900_000.0, "{json}");
    assert!(number(&json["generator_lag_us"]["p90"]) < number(&json["latency_us"]["p90"]) / 2.0);
    assert_eq!(json["generator_limited"], false);
    for (seen, index) in server.seen().iter().zip(0..) {
        assert!(
            seen.time - start >= Duration::from_millis(5 * index),
            "{index} went before it was due"
        );
    }
}

#[test]
fn a_pause_of_the_generator_is_owned_up_to() {
    let server = Scripted::taking(0);
    let args = format!("http {} --rate 100 -d 2s -c 1 --json out.json", server.url);
    let running = Running::start(&args, "tmp");
    while server.requests() < 5 {
        thread::sleep(Duration::from_millis(1));
    }
    let pid = Pid::from_child(&running.process);
    kill_process(pid, Signal::STOP).unwrap();
    thread::sleep(Duration::from_secs(1));
    kill_process(pid, Signal::CONT).unwrap();
    let run = running.finish().succeeded();
    assert!(number(&run.json("out.json")["generator_lag_us"]["p99"]) > 900_000.0);
    assert!(run.stdout.contains("The generator was the limit"), "{}", run.stdout);
}

#[test]
fn a_sweep_names_and_draws_the_knee_and_accounts_for_the_backlog() {
    // One connection to it can carry at most 50 requests a second.
    let server = Scripted::taking(20);
    let args =
        format!("http {} --rate 400,2,4 -d 1s -c 1 --json out.json --svg out.svg", server.url);
    let run = run(&args).succeeded();
    let json = run.json("out.json");
    let knee = number(&json["knee"]);
    assert!([2.0, 4.0].contains(&knee), "{}", run.stdout);
    assert!(run.stdout.contains(&format!("The knee is at {knee} requests")));
    assert!(run.file("out.svg").unwrap().contains(&format!(">knee: {knee}/s<")));
    let last = &json["steps"][2];
    assert_eq!((number(&last["offered_rate"]), number(&last["errors"])), (400.0, 0.0));
    assert_eq!(number(&last["requests"]) + number(&last["unsent"]), 400.0);
}

#[test]
fn a_sweep_chooses_rates_of_its_own_around_the_peak() {
    let server = Scripted::taking(5);
    let run = run(&format!("http {} --sweep -d 200ms -c 2 --json out.json", server.url));
    let json = run.succeeded().json("out.json");
    let rates: Vec<_> =
        json["steps"].as_array().unwrap().iter().map(|it| number(&it["offered_rate"])).collect();
    // The server cannot do over 400, so nothing much over that is ever offered.
    assert!(rates.len() > 5 && rates.is_sorted() && rates[rates.len() - 1] <= 530.0, "{rates:?}");
}

#[test]
fn a_slow_server_that_keeps_up_is_not_charged_for_its_latency() {
    let server = Scripted::taking(1000);
    let run = run(&format!("http {} --rate 10 -d 1s -c 20 --json out.json", server.url));
    // Counted to the last reply, it would be 5.3.
    let rate = number(&run.succeeded().json("out.json")["requests_per_second"]);
    assert!((6.0..=10.0).contains(&rate), "{rate}");
}
