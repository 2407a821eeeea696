//! The proxy variables, and the HTTP proxy that they name.

use test_support::client::{Connection, pattern};

use crate::testbed::{
    Enclave, Testbed, accept, answer_bulk, check_bulk, expect, has_no_client, local, remote_server,
    request_head,
};

const MANIFEST: &str = "egress: {allow: ['*.test', host], deny: [denied.test], transparent: false}";

fn ask(enclave: &Enclave, request: &str) -> Connection {
    let connection = enclave.connect(local(10_000)).unwrap();
    connection.send(request).unwrap();
    connection
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn the_variables_are_enclavers_and_only_set_if_anything_is_allowed() {
    let url = "http://127.0.0.1:3128/";
    let all = format!(
        "HTTPS_PROXY={url} HTTP_PROXY={url} NO_PROXY=localhost,127.0.0.1 \
         http_proxy={url} https_proxy={url} no_proxy=localhost,127.0.0.1"
    );
    for (allow, variables) in [("[a.test]", all.as_str()), ("", "")] {
        let testbed = Testbed::new(&format!("egress:\n  proxy_port: 3128\n  allow: {allow}\n"));
        let _enclave = testbed.supervise("echo $(env | grep -i _proxy= | sort) >variables");
        assert_eq!(testbed.wait_for_file("variables"), variables);
    }
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn beside_transparent_egress_they_are_set_only_if_asked_for_and_keep_the_images_exceptions() {
    let set = "http://127.0.0.1:10000/ .internal,localhost,127.0.0.1 .internal,localhost,127.0.0.1";
    for (manifest, variables) in [
        ("egress: {allow: [a.test]}", ".internal, localhost"),
        ("egress: {allow: [a.test], transparent: false}", set),
        ("egress: {allow: [a.test]}\ntarget: a\nsources: {app: a}", set),
    ] {
        let testbed = Testbed::new(manifest);
        let mut command = testbed.vestibule("init");
        command.env("no_proxy", ".internal, localhost");
        command.args(["--", "sh", "-c", "echo $https_proxy $no_proxy $NO_PROXY >variables"]);
        let _enclave = test_support::process::Process::spawn(&mut command).unwrap();
        assert_eq!(testbed.wait_for_file("variables"), variables);
    }
}

#[test]
#[ignore = "needs namespaces"]
fn connect_carries_bulk_half_closes_and_bytes_that_came_with_the_request() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(443);
    let (enclave, _proxy) = testbed.start();
    for host in ["a.test", "HOST"] {
        let mut tunnel = ask(&enclave, &format!("CONNECT {host}:443 HTTP/1.1\r\n\r\nearly"));
        assert_eq!(tunnel.head().unwrap().status, 200);
        let mut client = accept(&server);
        expect(&mut client, "early");
        check_bulk(tunnel, move || answer_bulk(client.socket()));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_plain_request_goes_to_its_urls_host_without_the_proxys_headers() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let (enclave, _proxy) = testbed.start();
    let mut program = ask(&enclave, "");
    for host in ["a.test", "b.test:80"] {
        let headers = "Host: denied.test\r\nProxy-Authorization: secret\r\nContent-Length: 4";
        program.send(format!("PUT http://{host}/x?y HTTP/1.1\r\n{headers}\r\n\r\nbody")).unwrap();
        let mut client = accept(&server);
        let head = request_head(&mut client);
        assert!(head.starts_with("put /x?y http/1.1\r\n") && !head.contains("secret"), "{head}");
        assert!(head.contains(&format!("host: {host}\r\n")), "{head}");
        expect(&mut client, "body");
        client.send("HTTP/1.1 201 Created\r\ncontent-length: 1000000\r\n\r\n").unwrap();
        client.send(pattern(1_000_000)).unwrap();
        drop(client);
        let reply = program.reply().unwrap();
        assert!(reply.status == 201 && reply.body == pattern(1_000_000));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn refusals_have_enclavers_statuses() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let (enclave, _proxy) = testbed.start();
    for (request, status) in [
        ("CONNECT denied.test:80", 401),
        ("CONNECT DENIED.test.:80", 401),
        ("CONNECT 192.0.2.10:80", 401),
        ("GET http://denied.test/", 401),
        ("CONNECT a.test", 400),
        ("GET /", 400),
        ("GET http://a.test:65616/", 400),
        ("CONNECT a.test:81", 503),
        ("GET http://unknown.test/", 503),
    ] {
        let reply = ask(&enclave, &format!("{request} HTTP/1.1\r\nhost: a.test\r\n\r\n")).reply();
        assert_eq!(reply.unwrap().status, status, "{request}");
    }
    assert!(has_no_client(&server));
}

#[test]
#[ignore = "needs namespaces"]
fn a_request_that_the_program_gives_up_on_is_cut() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let (enclave, _proxy) = testbed.start();
    let program = ask(&enclave, "GET http://a.test?query HTTP/1.1\r\n\r\n");
    let mut client = accept(&server);
    assert!(request_head(&mut client).starts_with("get /?query "));
    drop(program);
    assert_ne!(client.rest().1, Err(std::io::ErrorKind::WouldBlock));
}
