//! Whom a proxy exchanges its listening sockets with.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;

use rustix::process::Uid;
use test_support::process::Process;

use crate::common::Proxy;
use crate::simulation::Simulation;

const NOBODY: u32 = 65534;

/// On Linux each thread has its own user, and a socket records that of the thread that made it.
fn as_nobody<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).expect("this test needs root");
        work()
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn open_to_all(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn another_user_is_given_no_sockets() {
    let simulation = Simulation::new();
    let path = simulation.file("handover");
    open_to_all(simulation.dir());
    let mut proxy = Proxy::start(&mut simulation.handover_command());
    let refusal = as_nobody(|| UnixStream::connect(&path)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);

    open_to_all(&path);
    let mut stream = as_nobody(|| UnixStream::connect(&path)).unwrap();
    assert_eq!(stream.read(&mut [0; 1024]).unwrap(), 0);
    proxy.wait_for_log("runs as user 65534");
    assert!(proxy.process.status().is_none() && proxy.admin("/healthz").status == 200);
}

#[test]
#[ignore = "needs root"]
fn no_sockets_are_taken_from_another_user() {
    let simulation = Simulation::new();
    open_to_all(simulation.dir());
    let _listener = as_nobody(|| UnixListener::bind(simulation.file("handover"))).unwrap();
    let mut proxy = Process::spawn(&mut simulation.handover_command()).unwrap();
    assert_eq!(proxy.wait().unwrap().code(), Some(2));
    assert!(proxy.log().contains("runs as user 65534"), "{}", proxy.log());
}
