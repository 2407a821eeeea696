//! The program's life: its start, its signals, its end, and what the parent hears of them.

use std::net::TcpListener;
use std::path::Path;

use test_support::client::Connection;
use test_support::namespace::on_network_of;
use test_support::process::{Process, Signal, output, wait_for, wait_until};
use test_support::stalled::StalledPipe;

use crate::common::TEST_BINARY;
use crate::testbed::{Testbed, accept, expect, local};

const INGRESS: &str = "ingress: [{listen_port: 80, tls: passthrough}]\n";
const LOGS: &str = "ingress: [{listen_port: 80, tls: passthrough}]\nlogs: {forward: true}\n";
const WAIT: &str = "echo >started; while :; do sleep 0.05; done";

#[test]
#[ignore = "needs namespaces"]
fn even_a_program_that_ends_at_once_has_its_end_reported() {
    let testbed = Testbed::new(LOGS);
    for (script, code, report) in [
        ("exit 0", 0, "the program exited with status 0"),
        ("exit 7", 7, "the program exited with status 7"),
        ("kill -KILL $$", 137, "the program was killed by signal 9"),
    ] {
        let mut proxy = testbed.proxy(&["--exit-with-program"]);
        let mut enclave = testbed.supervise(&format!("echo first; printf last >&2; {script}"));
        assert_eq!(enclave.wait().unwrap().code(), Some(code));
        assert_eq!(proxy.process.wait().unwrap().code(), Some(code));
        let log = proxy.process.log();
        assert!(["first", "last", report].map(|text| log.find(text).expect(&log)).is_sorted());
    }
}

#[test]
#[ignore = "needs namespaces"]
fn signals_are_forwarded_and_sigterm_ends_readiness() {
    let testbed = Testbed::new(INGRESS);
    let traps = "for name in HUP INT QUIT USR1 USR2 TERM; do trap \"echo >$name\" $name; done";
    let mut enclave = testbed.supervise(&format!("{traps}; {WAIT}"));
    testbed.wait_for_file("started");
    let _listener = on_network_of(enclave.id(), || TcpListener::bind(local(80)).unwrap()).unwrap();
    let proxy = testbed.ready_proxy();
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::TERM, "TERM"),
    ] {
        assert!(proxy.is_ready());
        enclave.signal(signal).unwrap();
        testbed.wait_for_file(name);
    }
    proxy.wait_until_ready(false);
    enclave.signal(Signal::ALARM).unwrap();
    assert_eq!(enclave.wait().unwrap().code(), Some(128 + 14));
    proxy.wait_for_log("killed by signal 14");
}

#[test]
#[ignore = "needs namespaces"]
fn orphans_are_adopted_and_reaped_and_nothing_outlives_the_program() {
    let testbed = Testbed::new(INGRESS);
    let orphans = "(sleep 600 & echo $! >first); (sleep 600 & echo $! >second)";
    let (mut enclave, _proxy) =
        (testbed.supervise(&format!("{orphans}; {WAIT}")), testbed.proxy(&[]));
    testbed.wait_for_file("started");
    let [first, second] = ["first", "second"].map(|name| testbed.wait_for_file(name));
    let status = |id: &str| std::fs::read_to_string(format!("/proc/{id}/status"));
    assert!(status(&first).unwrap().contains(&format!("PPid:\t{}\n", enclave.id())));

    testbed.shell(&format!("kill {first}"));
    wait_for("the orphan to be reaped", || status(&first).err()).unwrap();
    assert_eq!(enclave.status(), None);

    enclave.signal(Signal::TERM).unwrap();
    enclave.wait().unwrap();
    let has_ended = || status(&second).ok().is_none_or(|status| status.contains("zombie"));
    wait_until("the other to end", has_ended).unwrap();
}

#[test]
#[ignore = "needs namespaces"]
fn the_program_does_not_outlive_a_supervisor_that_is_killed() {
    let testbed = Testbed::new(INGRESS);
    let enclave = testbed.supervise("echo $$ >id; exec sleep 600");
    // A process that has ended has no executable, even before it is reaped.
    let executable = format!("/proc/{}/exe", testbed.wait_for_file("id"));
    drop(enclave);
    wait_until("the program to end", || !Path::new(&executable).exists()).unwrap();
}

#[test]
#[ignore = "needs namespaces"]
fn it_is_ready_once_the_program_listens_and_a_drain_lets_clients_finish_first() {
    let testbed = Testbed::new(INGRESS);
    let mut enclave = testbed.enclave();
    let proxy = testbed.proxy(&[]);
    proxy.wait_for_status();
    assert!(!proxy.is_ready());
    let listener = enclave.listen(80);
    proxy.wait_until_ready(true);
    let mut client = Connection::open(local(80)).unwrap();
    let server = accept(&listener);

    let drain = ["proxy", "drain", "--simulate", "."];
    let mut drain = Process::spawn(testbed.command(TEST_BINARY).args(drain)).unwrap();
    proxy.wait_until_ready(false);
    server.send("the last reply").unwrap();
    expect(&mut client, "the last reply");
    assert!(Path::new(&format!("/proc/{}/exe", testbed.wait_for_file("id"))).exists());
    drop((server, client));
    assert!(drain.wait().unwrap().success(), "{}", drain.log());
    assert_eq!(enclave.process.wait().unwrap().code(), Some(128 + 15));
    proxy.wait_for_log("killed by signal 15");
}

#[test]
#[ignore = "needs namespaces"]
fn it_runs_as_another_user_in_another_folder_and_can_still_log() {
    let testbed = Testbed::new(LOGS);
    let proxy = testbed.proxy(&[]);
    let script = "echo I am $(id -u):$(id -G) in $(pwd) >/dev/stdout";
    let options = ["--user", "1234:5678", "--chdir", "/usr", "--", "bin/env", "sh", "-c", script];
    output(testbed.vestibule("init").args(options)).unwrap();
    proxy.wait_for_log("I am 1234:5678 in /usr");
}

#[test]
#[ignore = "needs namespaces"]
fn another_users_two_outputs_keep_their_order_on_one_console_and_stay_apart_on_two() {
    let testbed = Testbed::new(INGRESS);
    let _proxy = testbed.proxy(&[]);
    testbed.write("count", "for n in $(seq 2000); do echo out $n; echo error $n >&2; done");
    let init = format!(
        "'{TEST_BINARY}' init --manifest enclaver.yaml --simulate . --log-level error \
         --user 1234:5678 -- sh count"
    );
    assert!(testbed.shell(&format!("{init} 2>&1")) == testbed.shell("sh count 2>&1"));
    testbed
        .shell(&format!("{init} >out 2>errors; sh count 2>wanted | cmp - out; cmp wanted errors"));
}

#[test]
#[ignore = "needs namespaces"]
fn what_cannot_start_is_named_and_the_status_is_2() {
    let testbed = Testbed::new("ingress: [{listen_port: 1, tls: {key_file: k.pem, cert_file: c}}]");
    for (options, cause) in [
        ("-- no-such-program", "\"no-such-program\": it is not on the PATH"),
        ("-- ./enclaver.yaml", "not an executable file"),
        ("--chdir nowhere -- true", "cannot start in \"nowhere\""),
        ("--user nobody -- true", "1000:1000"),
        ("-- true", "k.pem"),
    ] {
        let mut enclave =
            Process::spawn(testbed.vestibule("init").args(options.split(' '))).unwrap();
        assert_eq!(enclave.wait().unwrap().code(), Some(2));
        assert!(enclave.log().contains(cause), "{}", enclave.log());
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_port_that_says_nothing_of_tls_is_refused_unless_the_manifest_is_enclavers() {
    let plain = "ingress: [{listen_port: 80}]\n";
    let testbed = Testbed::new(plain);
    let mut refused = testbed.supervise("true");
    assert_eq!(refused.wait().unwrap().code(), Some(2));
    assert!(refused.log().contains("enclaver.yaml:3: ingress[0]: "), "{}", refused.log());
    assert!(refused.log().contains("`tls: passthrough`"));

    testbed.write(
        "enclaver.yaml",
        format!("version: v1\nname: a\ntarget: a\nsources: {{app: a}}\n{plain}"),
    );
    let (listener, _enclave, _proxy) = testbed.serve(80);
    let client = Connection::open(local(80)).unwrap();
    client.send("in the clear").unwrap();
    expect(&mut accept(&listener), "in the clear");
}

#[test]
#[ignore = "needs namespaces and Python"]
fn a_program_that_is_not_root_gains_no_privileges_and_runs_under_the_filter() {
    let testbed = Testbed::new(INGRESS);
    let _proxy = testbed.proxy(&[]);
    // io_uring_setup, with arguments that the kernel would refuse by another code.
    let probe = "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall(425, 0, 0); \
                 print(c.prctl(39, 0, 0, 0, 0), ctypes.get_errno())";
    let options = ["--user", "1234:5678", "--", "/usr/bin/python3", "-c", probe];
    assert_eq!(output(testbed.vestibule("init").args(options)).unwrap(), "1 1\n");
}

#[test]
#[ignore = "needs namespaces"]
fn with_its_output_stalled_the_supervisor_stops_and_fails_as_usual() {
    let testbed = Testbed::new(INGRESS);
    let pipe = StalledPipe::new().unwrap();
    let spawn = |program: &[&str]| {
        pipe.spawn(testbed.vestibule("init").args(["--log-level=debug", "--"]).args(program))
    };
    let mut supervisor = spawn(&["sh", "-ec", WAIT]).unwrap();
    testbed.wait_for_file("started");
    supervisor.signal(Signal::TERM).unwrap();
    assert_eq!(supervisor.wait().unwrap().code(), Some(128 + 15));
    assert_eq!(spawn(&["no-such-program"]).unwrap().wait().unwrap().code(), Some(2));
}
