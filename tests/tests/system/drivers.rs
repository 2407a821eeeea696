//! Which driver the proxy takes, and what it says of that.

use std::process::Command;

use test_support::process::Process;
use vestibule_transport::event_loop::IoDriver;

use crate::clients::served;
use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

fn proxy_command(simulation: &Simulation) -> Command {
    let mut command = vestibule("proxy");
    command
        .arg("--simulate")
        .arg(simulation.dir())
        .arg("--manifest")
        .arg(simulation.file("enclaver.yaml"));
    command.args(["--workers=2", "--publish=0:8080", "--publish=0:8443", "--admin=127.0.0.1:0"]);
    command
}

fn rings(proxy: &Proxy) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", proxy.process.id())).unwrap();
    let targets = open.filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().contains("io_uring")).count()
}

#[test]
fn the_proxy_takes_io_uring_where_it_is_allowed_unless_it_is_told_otherwise() {
    let simulation = Simulation::new();
    let best = if IoDriver::IoUring.probe().is_ok() { ("io_uring", 2) } else { ("epoll", 0) };
    for (flags, (driver, count)) in [(&[][..], best), (&["--driver=epoll"], ("epoll", 0))] {
        let proxy = Proxy::start(proxy_command(&simulation).args(flags));
        proxy.wait_for_log(&format!("using the {driver} driver"));
        assert_eq!(rings(&proxy), count);
    }
}

#[test]
#[ignore = "needs strace"]
fn where_io_uring_is_refused_the_proxy_falls_back_on_epoll_unless_it_was_asked_for() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let proxy = proxy_command(&simulation);
    for call in ["io_uring_setup", "io_uring_enter"] {
        let refused = || {
            // With -D, the process that we start and stop is the proxy itself.
            let mut strace = Command::new("strace");
            strace.args([
                "-Dfo/dev/null",
                &format!("--trace={call}"),
                &format!("--inject={call}:error=EPERM"),
            ]);
            strace.arg(proxy.get_program()).args(proxy.get_args());
            strace
        };
        let fallen_back = Proxy::start_ready(&mut refused());
        fallen_back
            .wait_for_log("using the epoll driver, since io_uring is refused: Operation not");
        served(&fallen_back, "/hello-world");

        let mut insisting = Process::spawn(refused().arg("--driver=io-uring")).unwrap();
        assert_eq!(insisting.wait().unwrap().code(), Some(2));
        insisting.wait_for_log("cannot use io_uring").unwrap();
    }
}
