//! Simulation leaves the machine alone, and the link is the program's only way out.

use std::io::ErrorKind::{ConnectionRefused, NetworkUnreachable};

use test_support::process::Process;

use crate::world::{SUBJECT, World, accept, expect, has_no_client, local, outside};

const EGRESS: &str = "egress: {allow: [a.test]}\n";

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn the_machines_files_routes_and_settings_are_untouched() {
    let world = World::new(EGRESS);
    // As under systemd, where a careless mount would spread.
    world.shell("mount --make-rshared /");
    let survey = "cat /etc/resolv.conf /etc/hosts /etc/nsswitch.conf /proc/self/mounts
                  cd /proc; cat net/route sys/net/ipv4/tcp_tw_reuse; cut -d: -f1 net/dev";
    let before = world.shell(survey);
    let enclave = world.enclave();
    let inside = enclave.shell(survey);
    assert!(inside.contains("vestibule0") && !inside.contains("a.test"), "{inside}");
    assert_eq!(world.shell(survey), before);
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn the_machines_loopback_and_addresses_cannot_be_reached() {
    for (manifest, error) in [
        ("ingress: [{listen_port: 1, tls: passthrough}]", NetworkUnreachable),
        (EGRESS, ConnectionRefused),
    ] {
        let world = World::new(manifest);
        let (server, enclave, _proxy) = (outside(80), world.enclave(), world.proxy(&[]));
        assert_eq!(enclave.connect(local(80)).unwrap_err().kind(), ConnectionRefused);
        assert_eq!(enclave.connect(([192, 0, 2, 10], 80).into()).unwrap_err().kind(), error);
        assert_eq!(enclave.shell("getent hosts denied.test || echo unknown"), "unknown\n");
        assert!(has_no_client(&server));
    }
}

#[test]
#[ignore = "needs root, and user namespaces"]
fn simulation_needs_no_root() {
    let world = World::new(EGRESS);
    // The usual mode, which a machine without udev lacks. Only this test's namespace sees it.
    world.shell("mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200");
    // The build's folder may be closed to other users.
    world.shell(&format!("touch subject; mount --bind '{SUBJECT}' subject"));
    let mut command = world.command("setpriv");
    command.args(["--reuid=1234", "--regid=1234", "--clear-groups", "./subject"]);
    let script = "exec 3<>/dev/tcp/a.test/80; echo I am $UID >&3";
    command.args(world.ours("init").get_args()).args(["--", "bash", "-ec", script]);
    let (server, _proxy) = (outside(80), world.proxy(&[]));
    let mut enclave = Process::spawn(&mut command).unwrap();
    expect(&mut accept(&server), "I am 1234\n");
    assert!(enclave.wait().unwrap().success());
    world.shell("umount subject");
}
