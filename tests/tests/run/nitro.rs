//! `run IMAGE` on a parent, against a stand-in for nitro-cli whose enclaves are simulated.

use std::fs;
use std::process::Command;

use rustix::process::kill_process;
use test_support::client::{Connection, get, sha256};
use test_support::parent::{self, NitroCli};
use test_support::port::ReservedPort;
use test_support::process::{Process, Signal, wait_for, wait_until};

use crate::workspace::Workspace;

struct Parent {
    nitro_cli: NitroCli,
    workspace: Workspace,
    ingress: ReservedPort,
    admin: ReservedPort,
}

impl Parent {
    /// `enclave` is a program, and the arguments that follow the usual ones.
    fn new(port: &str, enclave: &[&str]) -> Self {
        let workspace = Workspace::new(&format!("ingress: [{{listen_port: 80, {port}}}]"));
        let dir = workspace.dir();
        parent::allocate(dir, 512, "1,3").unwrap();
        parent::build_image(&mut Command::new(dir.join("bin/vestibule-image")), dir).unwrap();
        let mut command = Command::new(dir.join("bin").join(enclave[0]));
        command.args(["--simulate=.", "--manifest=enclaver.yaml"]).args(&enclave[1..]);
        let nitro_cli = NitroCli::new(dir, &command).unwrap();
        let [ingress, admin] = [(); 2].map(|()| ReservedPort::new().unwrap());
        Self { nitro_cli, workspace, ingress, admin }
    }

    fn serving() -> Self {
        Self::new("", &["hello-world", "--plain=80"])
    }

    fn line(&self, flags: &str) -> String {
        format!(
            "vestibule-proxy run enclave.eif --simulated-parent . --nitro-cli ./nitro-cli \
             --link-timeout 10m --publish {}:80 --admin {} {flags}",
            self.ingress.address.port(),
            self.admin.address
        )
    }

    fn start(&self, flags: &str) -> Process {
        self.workspace.start(&self.line(flags))
    }

    fn wait_for_readiness(&self, status: u16) {
        let has_it =
            || get(self.admin.address, "/readyz").is_ok_and(|reply| reply.status == status);
        wait_until("the readiness to change", has_it).unwrap();
    }
}

#[test]
#[ignore = "needs busybox"]
fn sigterm_fails_readiness_drains_the_enclave_and_ends_all() {
    let parent = Parent::serving();
    let mut run = parent.start("--drain-delay 1s --cid 20 --enclave-name api");
    assert_eq!(
        parent.nitro_cli.calls("run-enclave"),
        ["--eif-path enclave.eif --enclave-cid 20 --cpu-count 2 --memory 512 --enclave-name api"]
    );
    let mut client = Connection::open(parent.ingress.address).unwrap();
    client.get("/hello-world").unwrap();
    client.send("POST /sha256 HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nla").unwrap();
    run.signal(Signal::TERM).unwrap();
    parent.wait_for_readiness(503);
    let console = || fs::read_to_string(parent.workspace.file("console")).unwrap();
    wait_until("the enclave to drain", || console().contains("draining")).unwrap();
    client.send("te").unwrap();
    assert_eq!(client.reply().unwrap().text(), sha256(b"late"));
    drop(client);
    assert_eq!(run.wait().unwrap().code(), Some(0));
    assert!(parent.nitro_cli.enclave().is_none() && get(parent.admin.address, "/healthz").is_err());
}

#[test]
#[ignore = "needs busybox"]
fn an_enclave_that_does_not_drain_is_terminated_at_a_second_signal() {
    let parent = Parent::serving();
    let mut run = parent.start("");
    kill_process(parent.nitro_cli.enclave().unwrap(), Signal::STOP).unwrap();
    run.signal(Signal::TERM).unwrap();
    run.wait_for_log("draining the enclave").unwrap();
    run.signal(Signal::INT).unwrap();
    run.wait().unwrap();
    assert_eq!(parent.nitro_cli.calls("terminate-enclave").len(), 1);
    assert!(parent.nitro_cli.enclave().is_none());
}

#[test]
#[ignore = "needs busybox"]
fn the_enclave_outlives_its_proxy_and_even_run_itself() {
    let parent = Parent::serving();
    let run = parent.start("");
    let enclave = parent.nitro_cli.enclave().unwrap();
    kill_process(parent::proxy_of(&run).unwrap(), Signal::KILL).unwrap();
    run.wait_for_log("starting another").unwrap();
    parent.wait_for_readiness(200);

    drop(run);
    wait_until("the proxy to end", || get(parent.admin.address, "/healthz").is_err()).unwrap();
    drop(parent.start(""));
    wait_until("the proxy to end", || get(parent.admin.address, "/healthz").is_err()).unwrap();
    parent.workspace.shell("sed -i 's/\"PCR0\": \"/&ff/' measurements.json");
    parent.workspace.expect(&parent.line(""), 2, "has CID 16, with another image");
    parent.workspace.expect(&parent.line("--cid 17"), 2, "raise `cpu_count` by 2");
    assert_eq!(parent.nitro_cli.enclave(), Some(enclave));
    assert_eq!(parent.nitro_cli.calls("run-enclave").len(), 1);
}

#[test]
#[ignore = "needs busybox"]
fn no_other_run_and_no_edit_changes_which_settings_are_served() {
    let parent = Parent::serving();
    let workspace = &parent.workspace;
    workspace.shell("printf '\\nsettings: [A]' >>enclaver.yaml; echo A=1 >a.env; echo A=2 >b.env");
    let flags = |file| format!("--manifest enclaver.yaml --settings {file}");
    let run = parent.start(&flags("a.env"));
    let enclave = parent.nitro_cli.enclave();
    workspace.expect(&parent.line(&flags("b.env")), 2, "another `run` keeps the enclave");

    workspace.shell("echo NEW=1 >>a.env");
    kill_process(parent::proxy_of(&run).unwrap(), Signal::KILL).unwrap();
    run.wait_for_log("starting another").unwrap();
    parent.wait_for_readiness(200);

    drop(run);
    wait_until("the proxy to end", || get(parent.admin.address, "/healthz").is_err()).unwrap();
    workspace.expect(&parent.line(&flags("b.env")), 2, "other settings");
    assert_eq!(parent.nitro_cli.enclave(), enclave);
}

#[test]
#[ignore = "needs busybox"]
fn a_proxy_that_stops_is_replaced_and_one_that_has_handed_over_is_not() {
    let parent = Parent::serving();
    let run = parent.start("--handover handover");
    kill_process(parent::proxy_of(&run).unwrap(), Signal::TERM).unwrap();
    run.wait_for_log("starting another").unwrap();
    parent.wait_for_readiness(200);

    let publish = format!("--publish {}:80", parent.ingress.address.port());
    let line = format!(
        "vestibule-proxy --simulate . --manifest enclaver.yaml --handover handover {publish}"
    );
    let _successor = parent.workspace.start(&line);
    run.wait_for_log("another proxy has taken over").unwrap();
    assert_eq!(get(parent.ingress.address, "/hello-world").unwrap().status, 200);
}

#[test]
#[ignore = "needs busybox"]
fn a_dead_enclave_is_launched_again_with_a_growing_pause() {
    let parent = Parent::serving();
    let run = parent.start("");
    let first = parent.nitro_cli.enclave().unwrap();
    parent.workspace.write("broken", "");
    kill_process(first, Signal::KILL).unwrap();
    run.wait_for_log("the enclave has ended; launching another in 250ms").unwrap();
    run.wait_for_log("Enclave boot failure.; launching another in 500ms").unwrap();
    fs::remove_file(parent.workspace.file("broken")).unwrap();
    wait_for("another enclave", || parent.nitro_cli.enclave().filter(|&it| it != first)).unwrap();
    parent.wait_for_readiness(200);
}

#[test]
#[ignore = "needs namespaces and busybox"]
fn if_asked_it_exits_with_the_programs_status() {
    let parent = Parent::new("tls: passthrough", &["vestibule-init", "--", "sh", "-c", "exit 7"]);
    parent.workspace.expect(&parent.line("--exit-with-program"), 7, "exited with status 7");
    assert_eq!(parent.nitro_cli.calls("run-enclave").len(), 1);
}

#[test]
#[ignore = "needs busybox"]
fn what_cannot_work_is_refused_before_a_launch() {
    let parent = Parent::serving();
    for (flags, evidence) in [
        ("--memory 1024", "raise `memory_mib` by 512 in /etc/nitro_enclaves/allocator.yaml"),
        ("--memory 32", "--memory 64 or more"),
        ("--cpu-count 4", "raise `cpu_count` by 2"),
        ("--publish 0:81", "the manifest has only [80]"),
        ("--settings absent.env", "cannot read the settings"),
        ("--cid 20 --cid 21", "one --cid"),
    ] {
        parent.workspace.expect(&parent.line(flags), 2, evidence);
    }
    fs::remove_dir_all(parent.workspace.file("sys")).unwrap();
    parent.workspace.expect(&parent.line(""), 2, "no Nitro Enclaves driver");
    assert!(parent.nitro_cli.calls("run-enclave").is_empty());
}
