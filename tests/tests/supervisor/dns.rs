//! The program's DNS questions, asked with dig, and answered outside by dnsmasq.

use std::net::{TcpListener, UdpSocket};

use test_support::dnsmasq;
use test_support::process::Process;

use crate::testbed::Testbed;

const MANIFEST: &str = "egress: {allow: ['a.test:27017', alias.test, big.test, gone.test, host]}";

fn dns_server() -> Process {
    let long_text = |number| format!("--txt-record=big.test,{number}{}", "x".repeat(240));
    let long_texts = Vec::from_iter((0..12).map(long_text));
    let mut options = vec![
        "--srv-host=_mongodb._tcp.a.test,denied.test,27017,1,2",
        "--srv-host=_mongodb._tcp.a.test,a.test,27018,3,4",
        "--srv-host=_mongodb._tcp.denied.test,a.test,1",
        "--txt-record=a.test,replicaSet=rs0,two words",
        "--mx-host=a.test,b.test,10",
        "--caa-record=a.test,0,issue,ca.test",
        "--naptr-record=a.test,1,2,S,SIP+D2U,,_sip._udp.a.test",
        "--dns-rr=_443._tcp.a.test,52,030101abcd",
        "--dns-rr=a.test,65,00010000010003026832",
        "--cname=alias.test,a.test",
    ];
    options.extend(long_texts.iter().map(String::as_str));
    dnsmasq::start(&options).unwrap()
}

#[test]
#[ignore = "needs namespaces, /dev/net/tun, dnsmasq and dig"]
fn each_kind_of_record_is_what_the_parent_gets_over_udp_and_tcp() {
    let testbed = Testbed::new(MANIFEST);
    let _server = dns_server();
    let (enclave, _proxy) = testbed.start();
    // The program's own server is in nobody's way.
    let any = "0.0.0.0:53";
    let _own = enclave.inside(|| (UdpSocket::bind(any).unwrap(), TcpListener::bind(any).unwrap()));
    for question in [
        "_mongodb._tcp.A.test SRV",
        "a.test TXT",
        "a.test MX",
        "a.test CAA",
        "a.test NAPTR",
        "a.test HTTPS",
        "_443._tcp.a.test TLSA",
        "alias.test CNAME",
        "big.test TXT",
    ] {
        let outside = testbed.shell(&format!("dig +short {question} | sort"));
        assert_ne!(outside, "", "{question}");
        for way in ["", "+noedns", "+tcp"] {
            let inside = enclave.shell(&format!("dig +short {way} {question} | sort"));
            assert_eq!(inside, outside, "{question} {way}");
        }
    }
    let aliased = enclave.shell("dig +noall +answer +nottlid alias.test MX");
    assert!(aliased.split_whitespace().eq("alias.test. IN MX 10 b.test.".split(' ')), "{aliased}");
    assert!(enclave.shell("dig +noedns +ignore big.test TXT").contains("flags: qr tc "));
    let reverse = "dig +short -x $(dig +short +tcp a.test); dig +short enclave app.localhost";
    assert_eq!(enclave.shell(reverse), "a.test.\n127.0.0.1\n127.0.0.1\n");
}

#[test]
#[ignore = "needs namespaces, /dev/net/tun, dnsmasq and dig"]
fn no_other_name_reaches_the_parent_and_a_name_in_an_answer_grants_nothing() {
    let testbed = Testbed::new(MANIFEST);
    let server = dns_server();
    let (enclave, proxy) = testbed.start();
    let status = |question: &str| {
        let reply = enclave.shell(&format!("dig +tries=1 {question}"));
        assert!(!reply.contains("192.0.2."), "{reply}");
        reply.split_once("status: ").unwrap().1.split_once(',').unwrap().0.to_owned()
    };
    assert_eq!(status("_mongodb._tcp.a.test SRV"), "NOERROR");
    for (question, wanted) in [
        ("denied.test A", "NXDOMAIN"),
        ("denied.test TXT +tcp", "NXDOMAIN"),
        ("_mongodb._tcp.denied.test SRV", "NXDOMAIN"),
        ("secret.a.test TXT", "NXDOMAIN"),
        ("secret._mongodb._tcp.a.test SRV", "NXDOMAIN"),
        ("-x 10.1.2.3", "NXDOMAIN"),
        ("host TXT", "NOERROR"),
        ("a.test AAAA", "NOERROR"),
        ("a.test ANY", "NOERROR"),
        ("a.test CH TXT", "NOTIMP"),
    ] {
        assert_eq!(status(question), wanted, "{question}");
    }
    assert_eq!(status("a.test SOA +subnet=10.9.8.7 +ednsopt=65001:abcd"), "NOERROR");
    assert_eq!(status("gone.test TXT"), "NXDOMAIN");
    let log = server.wait_for_log("query[TXT] gone.test").map(|_| server.log()).unwrap();
    assert_eq!(log.matches("query[").count(), 3, "{log}");
    assert_eq!(proxy.decisions("test", "lookup", "allowed"), 3);
    assert_eq!(proxy.decisions("test", "lookup", "denied"), 0);

    drop(server);
    assert_eq!(status("a.test TXT"), "SERVFAIL");
}

#[test]
#[ignore = "needs namespaces, /dev/net/tun, dnsmasq and dig"]
fn the_parents_own_rules_apply_to_a_question_too() {
    let testbed = Testbed::new(MANIFEST);
    let server = dns_server();
    let enclave = testbed.enclave();
    testbed.write("enclaver.yaml", "{version: v1, name: test, egress: {allow: [gone.test]}}");
    let proxy = testbed.ready_proxy();
    assert!(enclave.shell("dig a.test TXT").contains("SERVFAIL"));
    assert_eq!(proxy.decisions("test", "lookup", "denied"), 1);
    assert!(!server.log().contains("query["));
}
