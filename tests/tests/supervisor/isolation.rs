//! Simulation leaves the machine alone, and the link is the program's only way out.

use std::io::ErrorKind::{ConnectionRefused, NetworkUnreachable};

use test_support::process::Process;

use crate::common::TEST_BINARY;
use crate::testbed::{Testbed, accept, expect, has_no_client, local, remote_server};

const EGRESS: &str = "egress: {allow: [a.test]}\n";

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn the_machines_files_routes_and_settings_are_untouched() {
    let testbed = Testbed::new(EGRESS);
    // As under systemd, where a careless mount would spread.
    testbed.shell("mount --make-rshared /");
    let survey = "cat /etc/resolv.conf /etc/hosts /etc/nsswitch.conf /proc/self/mounts; uname -n
                  cd /proc; cat net/route sys/net/ipv4/tcp_tw_reuse; cut -d: -f1 net/dev";
    let before = testbed.shell(survey);
    let enclave = testbed.enclave();
    let inside = enclave.shell(survey);
    assert!(inside.contains("vestibule0") && !inside.contains("a.test"), "{inside}");
    assert_eq!(testbed.shell(survey), before);
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn the_machines_loopback_and_addresses_cannot_be_reached() {
    for (manifest, error) in [
        ("ingress: [{listen_port: 1, tls: passthrough}]", NetworkUnreachable),
        (EGRESS, ConnectionRefused),
    ] {
        let testbed = Testbed::new(manifest);
        let server = remote_server(80);
        let enclave = testbed.enclave();
        let _proxy = testbed.proxy(&[]);
        assert_eq!(enclave.connect(local(80)).unwrap_err().kind(), ConnectionRefused);
        assert_eq!(enclave.connect(([192, 0, 2, 10], 80).into()).unwrap_err().kind(), error);
        assert_eq!(enclave.shell("getent hosts denied.test || echo unknown"), "unknown\n");
        assert!(has_no_client(&server));
    }
}

#[test]
#[ignore = "needs root, and user namespaces"]
fn simulation_needs_no_root() {
    let testbed = Testbed::new(EGRESS);
    // The usual mode, which a machine without udev lacks. Only this test's namespace sees it.
    testbed.shell("mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200");
    // The build's folder may be closed to other users.
    testbed.shell(&format!("touch subject; mount --bind '{TEST_BINARY}' subject"));
    let mut command = testbed.command("setpriv");
    command.args(["--reuid=1234", "--regid=1234", "--clear-groups", "./subject"]);
    let script = "exec 3<>/dev/tcp/a.test/80; echo I am $UID >&3";
    command.args(testbed.vestibule("init").get_args()).args(["--", "bash", "-ec", script]);
    let server = remote_server(80);
    let _proxy = testbed.proxy(&[]);
    let mut enclave = Process::spawn(&mut command).unwrap();
    expect(&mut accept(&server), "I am 1234\n");
    assert!(enclave.wait().unwrap().success());
    testbed.shell("umount subject");
}
