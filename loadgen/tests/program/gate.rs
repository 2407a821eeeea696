//! `gate`, on servers so far apart that no noise can change the verdict.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::program::{Finished, Running, number, run, run_with};
use crate::servers::{Act, OK, Scripted};

const QUICK: &str = "gate -c 2 --slice 20ms --json out.json";
/// One round, under limits so wide that no noise takes an estimate far beyond them.
pub(crate) const ONE_OPEN_ROUND: &str = "-d 1ms --max-rate-drop 99.9999% --max-p99-rise 999999%";

fn gate(base: &Scripted, candidate: &Scripted, args: &str) -> Finished {
    run(&format!("{QUICK} --base {} --candidate {} {args}", base.url, candidate.url))
}

/// A command that serves what `server` does.
fn relay(server: &Scripted) -> String {
    format!("socat TCP-LISTEN:{{port}},bind=127.0.0.1,fork TCP:{}", server.address)
}

#[test]
fn a_slower_candidate_fails_and_the_summary_says_why() {
    let run = gate(&Scripted::taking(1), &Scripted::taking(20), "").failed(1, "beyond the limit");
    let json = run.json("out.json");
    assert_eq!(json["verdict"], "regression");
    assert!(number(&json["findings"][0]["ratio"]) < 0.95, "{json}");
    let summary = run.file("vestibule-gate.md").unwrap();
    assert!(summary.contains("**Regression: ") && summary.contains("\n| rate | 0."), "{summary}");
}

#[test]
fn a_slowdown_within_the_limits_passes() {
    let limits = "--max-rate-drop 99% --max-p99-rise 10000";
    let run = gate(&Scripted::taking(5), &Scripted::taking(15), limits).succeeded();
    assert_eq!(run.json("out.json")["verdict"], "pass");
}

#[test]
fn a_worse_tail_alone_fails() {
    let spiky = Scripted::start(|number| {
        thread::sleep(Duration::from_millis(if number % 20 == 0 { 60 } else { 1 }));
        Act::Reply(OK)
    });
    gate(&Scripted::taking(1), &spiky, "--max-rate-drop 99%").failed(1, "p99 is");
}

#[test]
fn running_out_of_time_is_inconclusive() {
    let run = gate(&Scripted::taking(0), &Scripted::taking(0), ONE_OPEN_ROUND).inconclusive();
    assert!(run.file("vestibule-gate.md").unwrap().contains("**Inconclusive: "));
}

#[test]
fn running_out_of_time_far_beyond_the_limit_is_a_regression() {
    let run = gate(&Scripted::taking(0), &Scripted::taking(500), "--max-time 1ms");
    let json = run.failed(1, "far beyond the limit of 0.95").json("out.json");
    assert_eq!((&json["verdict"], &json["rounds"]), (&"regression".into(), &1.into()));
}

#[test]
fn a_slow_server_gets_one_slice_in_each_round() {
    let candidate = Scripted::taking(600);
    gate(&Scripted::taking(600), &candidate, ONE_OPEN_ROUND).inconclusive();
    // For each of two clients: one request to connect, one to warm up, and one that counts.
    assert!(candidate.requests() <= 6, "{}", candidate.requests());
}

#[test]
#[ignore = "takes a minute"]
fn the_defaults_catch_a_slowdown_of_a_slow_handler() {
    let one_at_a_time = |micros| {
        let turn = Mutex::new(());
        Scripted::start(move |_| {
            let _turn = turn.lock().unwrap();
            thread::sleep(Duration::from_micros(micros));
            Act::Reply(OK)
        })
    };
    let base = one_at_a_time(20_000);
    let candidate = one_at_a_time(28_800);
    let run = run(&format!("gate --base {} --candidate {}", base.url, candidate.url));
    run.failed(1, "of base's, beyond the limit of 0.95");
}

#[test]
fn a_candidate_that_fails_fast_is_a_regression_and_a_broken_base_is_not() {
    let broken = Scripted::start(|number| {
        Act::Reply(if number < 3 { OK } else { "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n" })
    });
    let run = gate(&Scripted::taking(1), &broken, "").failed(1, "status 500");
    assert!(run.file("vestibule-gate.md").unwrap().contains("**Regression: candidate: "));
    gate(&broken, &Scripted::taking(1), "").failed(2, "base: ");
}

#[test]
fn the_full_path_is_held_to_a_share_of_direct() {
    let (direct, full) = (Scripted::taking(1), Scripted::taking(20));
    let args = format!("{QUICK} --direct {} --full {} --min-ratio 0.9", direct.url, full.url);
    run(&args).failed(1, "of direct's, beyond the limit of 0.90");
}

#[test]
fn without_servers_the_ratio_is_that_of_its_own_stack() {
    let json = run(&format!("{QUICK} --min-ratio 1e-6 -d 1ms")).inconclusive().json("out.json");
    assert!(number(&json["full"]["successes"]) > 0.0 && number(&json["direct"]["successes"]) > 0.0);
    assert_eq!(json["environment"]["kind"], "simulated");
}

#[test]
#[ignore = "needs socat"]
fn commands_are_started_anew_for_each_round() {
    let (slow, fast) = (Scripted::taking(20), Scripted::taking(0));
    let counted = format!("echo >>starts; test -d \"$SCRATCH\" && {}", relay(&fast));
    let commands = ["--base-command", &relay(&slow), "--candidate-command", &counted];
    let run = run_with(&format!("{QUICK} --path /a --max-p99-rise 1000"), &commands).succeeded();
    assert_eq!(run.json("out.json")["rounds"], run.file("starts").unwrap().len());
    assert_eq!(fast.seen()[0].head[0], "GET /a HTTP/1.1");
}

#[test]
fn a_command_has_to_start_the_server_that_is_measured() {
    let server = Scripted::taking(0);
    let args = format!("gate --base {}", server.url);
    run_with(&args, &["--candidate-command", "exit 1 # {port}"]).failed(1, "the command failed");
    run(&format!("{args} --candidate {} --candidate-command true", server.url)).failed(2, "in use");
}

#[test]
fn no_process_of_a_command_outlives_a_killed_gate() {
    let server = Scripted::taking(0);
    let command = "trap '' TERM; sleep 1000 & echo {port} is up >&2; sleep 1000";
    let args = format!("gate --base {}", server.url);
    let mut running = Running::start_with(&args, &["--candidate-command", command], "tmp");
    running.wait_for_note("is up");
    kill_process(Pid::from_child(&running.process), Signal::KILL).unwrap();
    assert_eq!(running.finish().stdout, "");
}

#[test]
fn a_bare_address_is_asked_for_the_other_sides_page() {
    let (direct, full) = (Scripted::taking(0), Scripted::taking(0));
    let sides = format!("--direct tcp:{} --full {} --path /page", direct.address, full.url);
    run(&format!("{QUICK} {sides} --min-ratio 1e-6 --max-time 1ms")).inconclusive();
    let host = format!("host: {}", full.address);
    assert!(direct.seen()[0].head.iter().any(|line| line.to_lowercase() == host));
}
