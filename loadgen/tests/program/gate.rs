//! `gate`, under limits that no noise can reach. Its unit tests judge modelled servers.

use rustix::process::{Pid, Signal, kill_process};

use crate::program::{Finished, Running, number, run, run_with};
use crate::servers::{Action, OK, SERVER_ERROR, Scripted};

const QUICK: &str = "gate -c 2 --slice 20ms --json out.json";
const WIDE_LIMITS: &str = "--max-rate-drop 99.9999% --max-p99-rise 999999%";
/// One round, under those limits.
pub(crate) const ONE_OPEN_ROUND: &str = "-d 1ms --max-rate-drop 99.9999% --max-p99-rise 999999%";

fn gate(base: &Scripted, candidate: &Scripted, args: &str) -> Finished {
    run(&format!("{QUICK} --base {} --candidate {} {args}", base.url, candidate.url))
}

/// A command that serves what `server` does.
pub(crate) fn relay(server: &Scripted) -> String {
    format!("socat TCP-LISTEN:{{port}},bind=127.0.0.1,fork TCP:{}", server.address)
}

#[test]
fn a_rate_under_the_floor_fails_and_the_summary_says_why() {
    let url = Scripted::with_delay(0).url;
    let run = run(&format!("{QUICK} --direct {url} --full {url} --min-ratio 1e6"));
    let run = run.failed(1, "of direct's, beyond the limit of 1000000.00");
    assert_eq!(run.json("out.json")["verdict"], "regression");
    let summary = run.file("vestibule-gate.md").unwrap();
    assert!(summary.contains("**Regression: ") && summary.contains("\n| rate | "), "{summary}");
}

#[test]
fn a_change_within_the_limits_passes_and_each_side_gets_its_own_latency() {
    let run = gate(&Scripted::with_delay(0), &Scripted::with_delay(15), WIDE_LIMITS).succeeded();
    let json = run.json("out.json");
    assert_eq!(json["verdict"], "pass");
    assert!(number(&json["candidate"]["latency_us"]["p50"]) >= 15e3, "{json}");
}

#[test]
fn running_out_of_time_is_inconclusive() {
    let run =
        gate(&Scripted::with_delay(0), &Scripted::with_delay(0), ONE_OPEN_ROUND).inconclusive();
    assert!(run.file("vestibule-gate.md").unwrap().contains("**Inconclusive: "));
}

#[test]
fn a_slow_server_gets_one_slice_in_each_round() {
    let candidate = Scripted::with_delay(600);
    gate(&Scripted::with_delay(600), &candidate, ONE_OPEN_ROUND).inconclusive();
    // For each of two clients: one request to connect, one to warm up, and one that counts.
    assert!(candidate.requests() <= 6, "{}", candidate.requests());
}

#[test]
fn a_candidate_that_fails_fast_is_a_regression_and_a_broken_base_is_not() {
    let broken =
        Scripted::start(|number| Action::Reply(if number < 3 { OK } else { SERVER_ERROR }));
    let run = gate(&Scripted::with_delay(1), &broken, "").failed(1, "status 500");
    assert!(run.file("vestibule-gate.md").unwrap().contains("**Regression: candidate: "));
    gate(&broken, &Scripted::with_delay(1), "").failed(2, "base: ");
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
    let base = Scripted::with_delay(0);
    let candidate = Scripted::with_delay(0);
    let counted = format!("echo >>starts; test -d \"$SCRATCH\" && {}", relay(&candidate));
    let commands = ["--base-command", &relay(&base), "--candidate-command", &counted];
    let run = run_with(&format!("{QUICK} --path /a {WIDE_LIMITS}"), &commands).succeeded();
    assert_eq!(run.json("out.json")["rounds"], run.file("starts").unwrap().len());
    assert_eq!(candidate.received()[0].head[0], "GET /a HTTP/1.1");
}

#[test]
fn a_command_has_to_start_the_server_that_is_measured() {
    let server = Scripted::with_delay(0);
    let args = format!("gate --base {}", server.url);
    run_with(&args, &["--candidate-command", "exit 1 # {port}"]).failed(1, "the command failed");
    run(&format!("{args} --candidate {} --candidate-command true", server.url)).failed(2, "in use");
}

#[test]
fn no_process_of_a_command_outlives_a_killed_gate() {
    let server = Scripted::with_delay(0);
    let command = "trap '' TERM; sleep 1000 & echo {port} is up >&2; sleep 1000";
    let args = format!("gate --base {}", server.url);
    let mut running = Running::start(&args, &["--candidate-command", command], "tmp");
    running.wait_for_note("is up");
    kill_process(Pid::from_child(&running.process), Signal::KILL).unwrap();
    assert_eq!(running.finish().stdout, "");
}

#[test]
fn a_bare_address_is_asked_for_the_other_sides_page() {
    let direct = Scripted::with_delay(0);
    let full = Scripted::with_delay(0);
    let sides = format!("--direct tcp:{} --full {} --path /page", direct.address, full.url);
    run(&format!("{QUICK} {sides} --min-ratio 1e-6 --max-time 1ms")).inconclusive();
    let host = format!("host: {}", full.address);
    assert!(direct.received()[0].head.iter().any(|line| line.to_lowercase() == host));
}
