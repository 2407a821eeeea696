//! `--enclave-name`, with a mock for nitro-cli.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::{Pid, kill_process, kill_process_group};
use test_support::process::{Process, Signal, wait_for, wait_until};

use crate::clients::served;
use crate::common::Proxy;
use crate::simulation::Simulation;

struct Parent(Simulation);

impl Parent {
    /// With one enclave, at CID 20.
    fn new() -> Self {
        let parent = Self(Simulation::new());
        fs::create_dir(parent.0.file("sockets")).unwrap();
        parent.launch(20);
        parent
    }

    fn list(&self, cid: u32, state: &str) {
        let json =
            format!(r#"[{{"EnclaveName": "api", "EnclaveCID": {cid}, "State": "{state}"}}]"#);
        self.0.write("listing", &json);
    }

    fn add_socket(&self, cid: u32) {
        self.0.write(&format!("sockets/i-0-enc{cid}.sock"), "");
    }

    fn launch(&self, cid: u32) {
        self.list(cid, "RUNNING");
        self.add_socket(cid);
    }

    /// In a process group of its own, as a shell would start it.
    fn command(&self) -> Command {
        let mock = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/nitro-cli.sh");
        let mut command = self.0.proxy_command();
        command.args(["--enclave-name", "api", "--nitro-cli", mock]);
        command.env("NITRO_CLI_SOCKETS_PATH", self.0.file("sockets"));
        command.current_dir(self.0.dir()).process_group(0);
        command
    }

    fn proxy(&self) -> Proxy {
        Proxy::start(&mut self.command())
    }

    /// The process ids that the mock wrote to `started` or `finished`.
    fn calls(&self, file: &str) -> Vec<Pid> {
        let text = fs::read_to_string(self.0.file(file)).unwrap_or_default();
        text.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
    }

    fn wait_for_calls(&self, file: &str, count: usize) -> Pid {
        wait_for(file, || self.calls(file).get(count - 1).copied()).unwrap()
    }

    /// Waits until the proxy has read the folder of sockets at least this many more times.
    fn wait_for_polls(&self, count: usize) {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&events, self.0.file("sockets"), WatchFlags::OPEN).unwrap();
        for _ in 0..count {
            wait_for("a poll", || rustix::io::read(&events, &mut [0; 1024]).ok()).unwrap();
        }
    }

    /// Has the running proxy ask again, and keeps that call in the middle of its request.
    fn hold_a_call(&self) -> Pid {
        self.0.write("hold", "");
        self.launch(21);
        self.wait_for_calls("held", 1)
    }

    fn expect_to_finish(&self, call: Pid) {
        fs::remove_file(self.0.file("hold")).unwrap();
        let has_finished = || self.calls("finished").contains(&call);
        wait_until("nitro-cli to finish its request", has_finished).unwrap();
    }

    fn expect_to_serve(&self, proxy: &Proxy, cid: u32) {
        let _enclave = self.0.enclave_at(cid);
        proxy.wait_for_links(cid);
        served(proxy, "/hello-world");
    }
}

#[test]
fn enclaves_are_found_by_name_and_nitro_cli_is_asked_once_for_each_change() {
    let parent = Parent::new();
    let proxy = parent.proxy();
    parent.expect_to_serve(&proxy, 20);
    parent.launch(21);
    parent.expect_to_serve(&proxy, 21);
    parent.wait_for_polls(10);
    assert_eq!(parent.calls("started").len(), 2);

    parent.0.write("listing", "[]");
    fs::remove_file(parent.0.file("sockets/i-0-enc21.sock")).unwrap();
    proxy.wait_for_log("cids={}");
}

#[test]
fn an_enclave_that_is_not_running_yet_is_asked_about_again() {
    let parent = Parent::new();
    parent.list(20, "EMPTY");
    let proxy = parent.proxy();
    parent.list(20, "RUNNING");
    parent.expect_to_serve(&proxy, 20);
}

#[test]
fn after_a_failure_the_last_answer_stands_and_nitro_cli_is_asked_again() {
    let parent = Parent::new();
    let proxy = parent.proxy();
    fs::remove_file(parent.0.file("listing")).unwrap();
    parent.add_socket(21);
    proxy.wait_for_log("cannot list the enclaves");
    parent.expect_to_serve(&proxy, 20);
    parent.list(21, "RUNNING");
    parent.expect_to_serve(&proxy, 21);
}

#[test]
fn enclaves_are_found_when_the_sockets_cannot_be_seen() {
    let parent = Parent::new();
    let proxy = Proxy::start(parent.command().env("NITRO_CLI_SOCKETS_PATH", "elsewhere"));
    proxy.wait_for_log("set NITRO_CLI_SOCKETS_PATH");
    parent.list(21, "RUNNING");
    parent.expect_to_serve(&proxy, 21);
}

#[test]
fn a_missing_nitro_cli_is_named() {
    let simulation = Simulation::new();
    let mut command = simulation.proxy_command();
    command.args(["--enclave-name", "api", "--nitro-cli", "./absent"]);
    let output = command.env("NITRO_CLI_SOCKETS_PATH", simulation.dir()).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && error.contains("./absent"), "{error}");
}

#[test]
fn a_slow_call_is_neither_killed_nor_joined_by_another_and_its_answer_counts() {
    let parent = Parent::new();
    let proxy = parent.proxy();
    let call = parent.hold_a_call();
    parent.add_socket(22);
    proxy.wait_for_log("has not answered");
    assert_eq!(parent.calls("started").len(), 2);
    parent.expect_to_finish(call);
    parent.expect_to_serve(&proxy, 21);
}

/// If the proxy is a container's first process, its exit kills all the others.
#[test]
fn ctrl_c_spares_a_call_and_the_proxy_waits_for_it() {
    let parent = Parent::new();
    let mut proxy = parent.proxy();
    let call = parent.hold_a_call();
    kill_process_group(proxy.process.pid(), Signal::INT).unwrap();
    proxy.wait_for_log("waiting for nitro-cli");
    parent.expect_to_finish(call);
    assert!(proxy.process.wait().unwrap().success());
}

#[test]
fn a_call_outlives_a_proxy_that_stops_waiting() {
    let parent = Parent::new();
    let mut proxy = parent.proxy();
    let call = parent.hold_a_call();
    proxy.process.signal(Signal::TERM).unwrap();
    assert!(proxy.process.wait().unwrap().success());
    parent.expect_to_finish(call);
}

/// The mock writes to both outputs once the proxy is gone, so a pipe would end it.
#[test]
fn a_call_outlives_a_killed_process_group() {
    let parent = Parent::new();
    let mut proxy = parent.proxy();
    let call = parent.hold_a_call();
    kill_process_group(proxy.process.pid(), Signal::KILL).unwrap();
    proxy.process.wait().unwrap();
    parent.expect_to_finish(call);
}

/// systemd signals each process of a unit, whatever its group.
#[test]
fn a_call_ignores_the_signals_of_a_service_manager() {
    let parent = Parent::new();
    let _proxy = parent.proxy();
    let call = parent.hold_a_call();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, Signal::ABORT] {
        kill_process(call, signal).unwrap();
    }
    parent.expect_to_finish(call);
}

/// In any other mode, systemd ends with a SIGKILL to the unit's whole cgroup.
#[test]
fn the_unit_has_systemd_kill_only_the_proxy() {
    let unit = include_str!("../../../deploy/vestibule-proxy@.service");
    let modes: Vec<_> = unit.lines().filter_map(|line| line.strip_prefix("KillMode=")).collect();
    assert_eq!(modes, ["process"]);
}

#[test]
fn a_call_outlives_a_handover() {
    let parent = Parent::new();
    let _enclave = parent.0.enclave_at(20);
    let mut old = Proxy::start(parent.command().args(["--handover", "handover"]));
    let call = parent.hold_a_call();
    let _new = Proxy::start(parent.0.handover_command().args(["--cid", "20"]));
    assert!(old.process.wait().unwrap().success());
    parent.expect_to_finish(call);
}

#[test]
fn a_new_proxy_waits_for_the_call_that_another_left_behind() {
    let parent = Parent::new();
    let old = parent.proxy();
    let call = parent.hold_a_call();
    drop(old);
    let new = Process::spawn(&mut parent.command()).unwrap();
    new.wait_for_log("has held the lock").unwrap();
    assert_eq!(parent.calls("started").len(), 2);
    parent.expect_to_finish(call);
    parent.wait_for_calls("finished", 3);
}
