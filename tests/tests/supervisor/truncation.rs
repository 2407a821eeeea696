//! A connection that is cut on one side of the supervisor must not end cleanly on the other.

use std::io::ErrorKind::ConnectionReset;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixListener;

use test_support::client::Connection;
use test_support::process::Process;

use crate::common::{TEST_BINARY, TlsClient};
use crate::testbed::{Enclave, Testbed, accept, expect, request_head, sending};
use crate::upstream::HTTP2_OPENING;

const ATTESTED: &str =
    "ingress: [{listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}}]";
const UPGRADE: &str = "connection: upgrade\r\nupgrade: bytes\r\n\r\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    CloseNotify,
    /// A clean end of the stream under TLS, which the parent can make at any time.
    Truncation,
    Reset,
}

impl TlsClient {
    /// Ends its direction, and says what the program then reads.
    fn end(mut self, ending: Ending, program: &mut Connection) -> Result<(), std::io::ErrorKind> {
        match ending {
            Ending::CloseNotify => self.close_notify(),
            Ending::Truncation => self.0.sock.shutdown(Shutdown::Write).unwrap(),
            Ending::Reset => Connection(BufReader::new(self.0.sock)).abort(),
        }
        program.rest().1
    }
}

fn check_each_ending(mut connect: impl FnMut() -> (TlsClient, Connection)) {
    for ending in [Ending::CloseNotify, Ending::Truncation, Ending::Reset] {
        let (mut client, mut program) = connect();
        client.send("the first half");
        expect(&mut program, "the first half");
        let wanted = if ending == Ending::CloseNotify { Ok(()) } else { Err(ConnectionReset) };
        assert_eq!(client.end(ending, &mut program), wanted, "{ending:?}");
    }
}

fn upgrade(listener: &TcpListener) -> (TlsClient, Connection) {
    let mut client = sending(format!("GET / HTTP/1.1\r\nhost: a\r\n{UPGRADE}"));
    let mut program = accept(listener);
    request_head(&mut program);
    program.send(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}")).unwrap();
    client.read_until("\r\n\r\n");
    (client, program)
}

#[test]
#[ignore = "needs namespaces and openssl"]
fn bytes_inside_tls_end_cleanly_only_after_a_close_notify() {
    let testbed =
        Testbed::new("ingress: [{listen_port: 443, tls: {key_file: key, cert_file: cert}}]");
    testbed.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key -out cert");
    let (listener, _enclave, _proxy) = testbed.serve(443);
    check_each_ending(|| (sending(""), accept(&listener)));
}

#[test]
#[ignore = "needs namespaces"]
fn an_upgraded_connection_passes_a_cut_on_as_a_reset_both_ways() {
    let testbed = Testbed::new(ATTESTED);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    check_each_ending(|| upgrade(&listener));

    let (mut client, program) = upgrade(&listener);
    program.abort();
    assert_eq!(client.0.read(&mut [0]).unwrap_err().kind(), ConnectionReset);
    let (mut client, program) = upgrade(&listener);
    drop(program);
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs namespaces"]
fn an_upload_that_is_cut_is_reset_and_a_whole_one_is_not() {
    let testbed = Testbed::new(ATTESTED);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let trailer = "0\r\nx-real-ip: 10.6.6.6\r\nx-sum: 1\r\n\r\n";
    for (framing, half, rest, passed_on) in [
        ("content-length: 8", "half", "rest", "rest"),
        ("transfer-encoding: chunked", "4\r\nhalf\r\n", "0\r\n\r\n", "0\r\n\r\n"),
        ("transfer-encoding: chunked", "4\r\nhalf\r\n", trailer, "0\r\nx-sum: 1\r\n\r\n"),
    ] {
        let begin = || {
            let head =
                format!("POST / HTTP/1.1\r\nhost: a\r\ntrailer: x-real-ip, x-sum\r\n{framing}");
            let client = sending(format!("{head}\r\n\r\n{half}"));
            let mut program = accept(&listener);
            request_head(&mut program);
            expect(&mut program, half);
            (client, program)
        };
        for ending in [Ending::CloseNotify, Ending::Truncation, Ending::Reset] {
            let (client, mut program) = begin();
            assert_eq!(client.end(ending, &mut program), Err(ConnectionReset), "{ending:?}");
        }
        let (mut client, mut program) = begin();
        client.send(rest);
        expect(&mut program, passed_on);
        program.send("HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").unwrap();
        assert_eq!(program.rest(), (Vec::new(), Ok(())));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_unix_socket_takes_no_upgrade_but_websocket_which_shows_its_own_end() {
    let testbed = Testbed::new(&ATTESTED.replace("8080", "'unix:app.sock'"));
    let _enclave = testbed.enclave();
    let listener = UnixListener::bind(testbed.file("app.sock")).unwrap();
    let _proxy = testbed.ready_proxy();
    for (protocol, end) in [("WebSocket", "101 Switching Protocols"), ("bytes", "`forward_to`")] {
        let upgrade = UPGRADE.replace("bytes", protocol);
        let mut client = sending(format!("GET / HTTP/1.1\r\nhost: a\r\n{upgrade}"));
        let mut program = BufReader::new(listener.accept().unwrap().0);
        assert!(program.by_ref().lines().any(|line| line.unwrap().is_empty()));
        write!(program.get_mut(), "HTTP/1.1 101 Switching Protocols\r\n{upgrade}").unwrap();
        client.read_until(end);
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_drain_whose_deadline_cuts_an_event_stream_says_so() {
    let testbed = Testbed::new(ATTESTED);
    let script = "trap 'echo >stopping; until test -e closed; do sleep 0.05; done; exit' TERM
                  echo >started; while :; do sleep 0.05; done";
    let options = ["--drain-timeout", "1s", "--", "sh", "-c", script];
    let process = Process::spawn(testbed.vestibule("init").args(options)).unwrap();
    let enclave = Enclave { process };
    testbed.wait_for_file("started");
    let listener = enclave.listen(8080);
    let _proxy = testbed.ready_proxy();
    let mut client = sending("GET /events HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut program = accept(&listener);
    request_head(&mut program);
    program.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nevent\r\n").unwrap();
    client.read_until("event");

    // The time-out shows that the deadline is the option's, and not the default of 30 s.
    let drain = ["proxy", "drain", "--simulate", ".", "--timeout", "25s"];
    let mut drain = Process::spawn(testbed.command(TEST_BINARY).args(drain)).unwrap();
    testbed.wait_for_file("stopping");
    drop(program);
    assert!(client.0.read_to_end(&mut Vec::new()).is_err());
    testbed.write("closed", "");
    assert_eq!(drain.wait().unwrap().code(), Some(1));
    assert!(drain.log().contains("deadline, and cut 1 connection"), "{}", drain.log());
}

#[test]
#[ignore = "needs namespaces"]
fn an_http2_upload_is_whole_at_its_length_however_its_stream_ends() {
    // POST / with a length of 8, and half of that.
    const BEGUN: &[u8] =
        b"\0\0\x07\x01\x04\0\0\0\x01\x83\x87\x84\x0f\x0d\x018\0\0\x04\0\0\0\0\0\x01half";
    const REST_WITH_NO_END: &[u8] = b"\0\0\x04\0\0\0\0\0\x01rest";
    const RESET_WITH_NO_ERROR: &[u8] = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\0";
    let testbed = Testbed::new(ATTESTED);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    for (then, wanted) in [
        (REST_WITH_NO_END, (b"rest".to_vec(), Ok(()))),
        (RESET_WITH_NO_ERROR, (Vec::new(), Err(ConnectionReset))),
    ] {
        let mut client = sending([HTTP2_OPENING.as_bytes(), BEGUN].concat());
        let mut program = accept(&listener);
        request_head(&mut program);
        expect(&mut program, "half");
        program.send("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nearly").unwrap();
        client.read_until("early");
        client.send(then);
        assert_eq!(program.rest(), wanted);
    }
}
