//! `compare`, with the children that it starts.

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::program::{Running, number, run};
use crate::servers::{Action, Enclave, Scripted};

#[test]
fn it_measures_three_paths_and_verifies_an_attestation() {
    let run = run("-n 1001 -c 7 --workers 2 --threads 2").succeeded();
    let json = run.json("vestibule-compare.json");
    let svg = run.file("vestibule-compare.svg").unwrap();

    for name in ["full", "no proxy", "direct"] {
        let path = &json["paths"][name.replace(' ', "_")];
        assert_eq!((number(&path["requests"]), number(&path["errors"])), (1001.0, 0.0));
        let counted = number(&path["requests_per_second"]) * number(&path["seconds"]);
        assert_eq!(counted.round(), 1001.0);
        let [mean, p50, p99, max] =
            ["mean", "p50", "p99", "max"].map(|key| number(&path["latency_us"][key]));
        assert!(0.0 < p50 && p50 <= p99 && p99 <= max && mean <= max, "{path}");
        assert!(run.stdout.contains(&format!("\n{name}  ")), "{}", run.stdout);
        assert!(svg.contains(&format!("\n{name}\n")));
    }
    assert_eq!(json["environment"]["kind"], "simulated");
    assert_eq!(json["environment"]["workers"], 2);
    assert_eq!(json["attestation"]["signed_by_aws"], false);
    assert!(run.stdout.contains("Simulated") && svg.contains("Simulated"));
    assert!(run.stdout.contains("Attestation verified"));
}

#[test]
fn given_paths_each_get_their_own_requests_and_nothing_is_claimed_about_them() {
    const HELLO: &str = "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nhello world";
    let servers = [0, 1, 2].map(|_| Scripted::start(|_| Action::Reply(HELLO)));
    let [full, no_proxy, direct] =
        servers.each_ref().map(|server| server.url.replace("http://", "tcp:").replace('/', ""));
    let given = format!("compare -n 30 -c 1 --full {full} --no-proxy {no_proxy}");
    run(&given).failed(2, "--direct");

    let given = format!("{given} --direct {direct}");
    run(&format!("{given} --lab")).failed(2, "cannot be used with");
    let json = run(&given).succeeded().json("vestibule-compare.json");
    // Each of three turns begins with one untimed request.
    assert_eq!(servers.each_ref().map(Scripted::requests), [33; 3]);
    assert_eq!(json["environment"]["kind"], "unstated");
    assert!(json["attestation"].is_null());
}

#[test]
fn a_users_own_service_gets_the_users_request_on_every_path() {
    let servers = [0, 1, 2].map(|_| Scripted::with_delay(0));
    let [full, no_proxy, direct] = &servers;
    let paths = format!(
        "--full {}api --no-proxy tcp:{} --direct {}other",
        full.url, no_proxy.address, direct.url
    );
    run(&format!("compare -n 3 -c 1 -m POST -b x {paths}")).succeeded();
    let lines =
        servers.each_ref().map(|server| server.received()[0].head[0].replace(" HTTP/1.1", ""));
    assert_eq!(lines, ["POST /api", "POST /api", "POST /other"]);
}

#[test]
fn a_policy_applies_to_both_ways_into_the_enclave_and_not_to_direct() {
    let enclave = Enclave::start();
    let direct = Scripted::with_delay(0);
    let honest = enclave.behind_impostor(usize::MAX);
    let impostor = enclave.behind_impostor(0);
    let paths = format!("--full {}hello-world --direct {}", honest.url, direct.url);
    let args = format!("compare -n 3 -c 1 {paths} {}", enclave.policy());
    let passed = run(&format!("{args} --no-proxy {}", enclave.socket(8443))).succeeded();
    assert_eq!(passed.json("vestibule-compare.json")["attestation"]["verified"], true);
    run(&format!("{args} --no-proxy {}", impostor.url)).failed(1, "proof");
}

#[test]
fn one_request_and_a_temp_dir_too_long_for_sockets_both_work() {
    let run = Running::start("compare -n 1 --json out.json", &[], &"x".repeat(120)).finish();
    assert_eq!(run.succeeded().json("out.json")["paths"]["full"]["requests"], 1);
}

#[test]
fn nothing_is_left_after_ctrl_c_or_a_kill() {
    let ways: [fn(Pid) -> rustix::io::Result<()>; 3] = [
        |pid| kill_process_group(pid, Signal::INT),
        |pid| kill_process_group(pid, Signal::KILL),
        |pid| kill_process(pid, Signal::KILL),
    ];
    for stop in ways {
        let mut running = Running::start("compare -n 1000000000 -c 2", &[], "tmp");
        running.wait_for_note("GET /hello-world");
        let folders = std::fs::read_dir(&running.temp_dir).unwrap().count();
        stop(Pid::from_child(&running.process)).unwrap();
        assert_eq!(running.finish().stdout, "");
        assert_eq!(folders, 1);
    }
}
