//! `run --simulate DIR -- COMMAND`.

use std::fs;
use std::net::{TcpListener, TcpStream};

use test_support::client::get;
use test_support::process::{Process, Signal, wait_until};

use crate::workspace::Workspace;

const RUN: &str =
    "vestibule-proxy run --simulate 'my sim' --manifest enclaver.yaml --publish 0:8443";
const ATTESTED: &str = "ingress: [{listen_port: 8443, tls: {self_signed: [localhost]}}]\n";

/// How many processes have the workspace as their folder.
fn processes(workspace: &Workspace) -> usize {
    let folders =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.path().join("cwd").read_link());
    folders.filter(|folder| folder == workspace.dir()).count()
}

#[test]
#[ignore = "needs namespaces"]
fn the_printed_command_makes_a_verified_request_and_ctrl_c_leaves_nothing() {
    let workspace = Workspace::new(ATTESTED);
    let command = "sh -c 'setsid sleep 600 & exec hello-world --manifest enclaver.yaml'";
    let mut run = workspace.start(&format!("{RUN} -- {command}"));
    let printed = run.announced("vestibule-attest").unwrap();
    workspace.expect(&format!("vestibule-attest {printed}"), 0, "try /hello-world");
    workspace.expect(&format!("{RUN} -- true"), 2, "another `run` uses this folder");

    run.signal(Signal::INT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(0));
    assert_eq!(processes(&workspace), 0);
    assert!(TcpStream::connect(run.tcp("ingress:8443").unwrap()).is_err());
    assert_eq!(workspace.shell("ls 'my sim'"), "instance-id\npolicy.yaml\nroot.key\nroot.pem\n");
}

#[test]
#[ignore = "needs namespaces"]
fn a_killed_run_leaves_no_process_either() {
    let workspace = Workspace::new(ATTESTED);
    let run = workspace.start(&format!("{RUN} -- hello-world"));
    drop(run);
    wait_until("every process to end", || processes(&workspace) == 0).unwrap();
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_command_has_no_network_and_none_of_the_shells_variables_and_its_status_is_ours() {
    let workspace = Workspace::new(&format!("{ATTESTED}settings: [REGION]"));
    workspace.write("a.env", "REGION='north east'");
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let filters = |status: &str| {
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    let ours = filters(&fs::read_to_string("/proc/self/status").unwrap());
    let script = format!(
        "env; ls -l /proc/self/fd; cat /proc/self/status; curl -sm5 {}",
        outside.local_addr().unwrap()
    );
    for (flag, variable) in [("", "VESTIBULE_SIMULATE="), ("--supervise", "REGION=north east")] {
        let line = format!("{RUN} --settings a.env {flag} -e ASKED=1 -- sh -c '{script}' 7<a.env");
        let text = workspace.expect(&line, 7, variable);
        assert!(text.contains("ASKED=1") && !text.contains("FROM_THE_SHELL"), "{text}");
        assert!(!text.contains("a.env"), "a descriptor of the shell's is open: {text}");
        assert_eq!(filters(&text), ours + 1, "VSOCK is not denied");
        assert_eq!(text.contains("simulate_from_env()"), flag.is_empty(), "{text}");
    }
    workspace.expect(
        &format!("vestibule-proxy run --simulate {} -- true", "a".repeat(99)),
        2,
        "too long",
    );
    workspace.expect(&format!("{RUN} -- true"), 2, "no value for REGION");
    workspace.expect(&format!("{RUN} --settings a.env -- absent"), 2, "cannot start \"absent\"");
}

#[test]
#[ignore = "needs namespaces and Python"]
fn the_awaited_port_is_named_and_a_programs_metrics_are_passed_on() {
    let metrics = "metrics: {forward: true, port: 9100, path: /page}";
    let workspace = Workspace::new(&format!("{ATTESTED}{metrics}"));
    workspace.write("page", "orders_total 7\n");
    let line = format!("exec {RUN} --admin 127.0.0.1:0 --supervise -- python3 -m http.server 9100");
    let run = Process::spawn(&mut workspace.command(&line)).unwrap();
    let log =
        run.wait_for_log("line=\"waiting for the program to listen on tcp:127.0.0.1:8443").unwrap();
    let admin = log.split("admin tcp:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    let scrape = || get(admin, "/metrics/app").unwrap();
    wait_until("the metrics", || scrape().text() == "orders_total 7\n").unwrap();
    fs::remove_file(workspace.file("page")).unwrap();
    assert_eq!(scrape().status, 502);
}

#[test]
#[ignore = "needs namespaces"]
fn a_simulation_gets_none_of_the_shells_credentials() {
    let workspace = Workspace::new(ATTESTED);
    let line = format!("env AWS_ACCESS_KEY_ID=id {RUN} -- hello-world --manifest enclaver.yaml");
    let run = workspace.start(&line);
    let log = run.wait_for_log("started the proxy pid=").unwrap();
    let pid = log.split("the proxy pid=").nth(1).unwrap().split_whitespace().next().unwrap();
    let variables = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    assert!(variables.contains("FROM_THE_SHELL") && !variables.contains("AWS_"));

    let line = "AWS_ACCESS_KEY_ID=id vestibule-proxy run --simulate other --manifest enclaver.yaml \
                --publish 0:8443 -- sh -c 'cat /proc/1/environ; exit 3'";
    assert!(!workspace.expect(line, 3, "PATH=").contains("AWS_"));
}
