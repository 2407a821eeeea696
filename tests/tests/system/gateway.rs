//! The attested gateway: who is served, and by which rules.

use std::fs;
use std::sync::{Arc, Barrier};

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use test_support::client::{Connection, get};
use test_support::process::{Process, Signal, wait_for, wait_until};
use tokio::io::AsyncReadExt;
use vestibule_transport::Network;
use vestibule_transport::link::{self, Budget, Config, Role};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::control::{Message, Status};
use vestibule_transport::protocol::egress::Answer;

use crate::common::{Proxy, vestibule};
use crate::egress::{ask, destination, silent_destination};
use crate::simulation::Simulation;

/// Starts an enclave whose manifest permits all, and keeps its policy as `NAME.yaml`.
fn program(simulation: &Simulation, name: &str, cid: u32) -> Process {
    simulation.rewrite_manifest(&format!("egress: {{allow: [127.0.0.0/8]}} # {name}\n"));
    let enclave = simulation.egress_app(cid);
    fs::copy(simulation.file("policy.yaml"), simulation.file(&format!("{name}.yaml"))).unwrap();
    enclave
}

fn gateway(simulation: &Simulation, file: &str, cids: &[u32]) -> Proxy {
    simulation.write("gateway.yaml", file);
    let mut command = simulation.proxy_command();
    command.args(cids.iter().map(|cid| format!("--cid={cid}")));
    Proxy::start(command.arg("--gateway").arg(simulation.file("gateway.yaml")))
}

fn reload(simulation: &Simulation, proxy: &Proxy, file: &str) {
    simulation.write("gateway.yaml", file);
    proxy.process.signal(Signal::HUP).unwrap();
}

#[test]
fn each_listed_program_has_its_own_rules_and_source_address_and_others_have_none() {
    let simulation = Simulation::new();
    let echo_source = || destination(|socket| socket.peer_addr().unwrap().ip().to_string().into());
    let ledger = echo_source();
    let mail = echo_source();
    let _enclaves = [("billing", 16), ("mailer", 17), ("stranger", 18)]
        .map(|(name, cid)| program(&simulation, name, cid));
    let file = format!(
        "programs:
        - {{name: billing, policy: billing.yaml, egress: {{allow: ['{ledger}']}}, source_address: 127.0.0.5}}
        - {{name: mailer, policy: mailer.yaml, egress: {{allow: ['{mail}']}}, source_address: 127.0.0.6, ingress: []}}"
    );
    let proxy = gateway(&simulation, &file, &[16, 17, 18]);
    proxy.wait_for_links(16);
    proxy.wait_for_log("CID 18: PCR0 is");
    // Each of the others is reached by a raw route, past the gateway's ingress.
    let [mailer, stranger] = [17, 18].map(|cid| simulation.forwarder(cid, &[]));

    for _ in 0..8 {
        assert_eq!(ask(&proxy, ledger), "127.0.0.5");
    }
    assert_eq!(ask(&mailer, mail), "127.0.0.6");
    assert!(ask(&proxy, mail).contains("the parent refuses"));
    assert!(ask(&mailer, ledger).contains("the parent refuses"));
    assert!(ask(&stranger, ledger).contains("does not list this enclave"));

    let count = |program, verdict| proxy.decisions(program, "egress", verdict);
    assert_eq!([count("billing", "allowed"), count("billing", "denied")], [8, 1]);
    assert_eq!([count("mailer", "allowed"), count("(unlisted)", "denied")], [1, 1]);
    proxy.wait_for_log(&format!("egress allowed program=\"mailer\" detail={mail}"));
}

#[test]
fn a_listed_image_on_another_instance_is_not_served() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "billing", 16);
    let file = "instance: i-0123456789abcdef0\nprograms: [{name: billing, policy: billing.yaml}]";
    let proxy = gateway(&simulation, file, &[16]);
    proxy.wait_for_log("its PCR4 is not that of the instance i-0123456789abcdef0");
    assert!(!proxy.is_ready());
}

#[test]
fn a_reload_ends_only_what_is_no_longer_permitted() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "billing", 16);
    let release = Arc::new(Barrier::new(2));
    let held = release.clone();
    let kept = destination(move |_| (held.wait(), b"kept".into()).1);
    let dropped = silent_destination();
    let file = |rules: String| {
        format!("programs: [{{name: billing, policy: billing.yaml, egress: {{allow: [{rules}]}}}}]")
    };
    let proxy = gateway(&simulation, &file(format!("'{kept}', '{dropped}'")), &[16]);
    proxy.wait_until_ready(true);
    let [mut first, mut second] = [kept, dropped].map(|destination| {
        let client = Connection::open(proxy.plain()).unwrap();
        client.ask(&format!("/ask/{destination}")).unwrap();
        client
    });
    wait_until("both to connect", || proxy.decisions("billing", "egress", "allowed") == 2).unwrap();

    reload(&simulation, &proxy, "programs: [{name: billing, policy: billing.yaml, egres: {}}]");
    proxy.wait_for_log("the last good file stays in force");
    reload(&simulation, &proxy, &file(format!("'{kept}'")));
    assert!(second.reply().unwrap().text().contains("reset"));
    release.wait();
    assert_eq!(first.reply().unwrap().text(), "kept");

    reload(&simulation, &proxy, "programs: [{name: billing, policy: billing.yaml, ingress: }]");
    assert_eq!(first.rest().1, Err(std::io::ErrorKind::ConnectionReset));
    assert!(proxy.is_ready() && proxy.decisions("billing", "ingress", "revoked") > 0);
    reload(&simulation, &proxy, "programs: []");
    proxy.wait_until_ready(false);
    reload(&simulation, &proxy, &file(String::new()));
    proxy.wait_until_ready(true);
}

#[test]
fn the_last_of_a_thousand_programs_is_admitted_and_revoked() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "billing", 16);
    let other = |n| format!("- {{name: p{n}, accept: [{{PCR0: a{n:095x}}}]}}\n");
    let others = format!("programs:\n{}", (1..1000).map(other).collect::<String>());
    let proxy =
        gateway(&simulation, &format!("{others}- {{name: billing, policy: billing.yaml}}"), &[16]);
    proxy.wait_until_ready(true);
    reload(&simulation, &proxy, &others);
    proxy.wait_for_log("link revoked program=\"billing\" detail=CID 16: PCR0 is");
    proxy.wait_until_ready(false);
}

#[test]
fn a_reload_that_waits_for_its_file_holds_up_no_client_and_no_signal() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "billing", 16);
    let file = |policy| format!("programs: [{{name: billing, policy: {policy}}}]");
    let mut proxy = gateway(&simulation, &file("billing.yaml"), &[16]);
    proxy.wait_until_ready(true);
    let slow = simulation.file("slow");
    mkfifoat(CWD, &slow, Mode::RUSR | Mode::WUSR).unwrap();
    reload(&simulation, &proxy, &file("slow"));
    // This opens only once the proxy is reading.
    let writer = || open(&slow, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let _writer = wait_for("the reload to begin", || writer().ok()).unwrap();
    assert!(proxy.is_ready() && get(proxy.plain(), "/").is_ok());
    proxy.process.signal(Signal::TERM).unwrap();
    assert_eq!(proxy.process.wait().unwrap().code(), Some(0));
}

/// An enclave on CID 17 that answers challenges with `forge`, says that it is ready, and tries egress.
async fn impostor(simulation: &Simulation, forge: impl Fn(Vec<u8>) -> Vec<u8>) -> Answer {
    let listener = Network::simulated(simulation.dir()).listen(&"vsock:17:17010".parse().unwrap());
    let socket = listener.unwrap().register().unwrap().accept().await.register().unwrap();
    let config = Config::new(Budget::new(1 << 20));
    let (link, driver) = link::open(socket, Role::Enclave, &config).await.unwrap();
    let (opened, mut streams) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(driver.run(move |stream| drop(opened.send(stream))));
    let mut control = streams.recv().await.unwrap();
    StreamHeader::read(&mut control).await.unwrap();
    let Some(Message::Challenge(nonce)) = Message::read(&mut control).await.unwrap() else {
        panic!("there was no challenge")
    };
    Message::Document(forge(nonce)).write(&mut control).await.unwrap();
    Message::Status(Status::new(true, |_| 0)).write(&mut control).await.unwrap();
    control.read_u8().await.unwrap();
    let header = StreamHeader::Connect { destination: "127.0.0.1:1".into(), address: None };
    Answer::read(&mut link.open(&header.encode()).unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_replayed_document_and_one_from_the_public_endpoint_get_nothing() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "billing", 16);
    let mut control = simulation.control_stream(16).await;
    Message::Challenge(vec![7; 20]).write(&mut control).await.unwrap();
    let recorded = loop {
        if let Message::Document(document) = Message::read(&mut control).await.unwrap().unwrap() {
            break document;
        }
    };
    let public = simulation.forwarder(16, &[]);
    let fetch = |nonce| get(public.plain(), &format!("/attestation?nonce={}", hex::encode(nonce)));

    let file = "programs: [{name: billing, policy: billing.yaml, egress: {allow: [127.0.0.0/8]}}]";
    let forgeries: [(&dyn Fn(_) -> _, _); 2] = [
        (&|_| recorded.clone(), "the nonce is 0707"),
        (&|nonce| fetch(nonce).unwrap().body, "purpose is https, expected link"),
    ];
    for (forge, reason) in forgeries {
        let proxy = gateway(&simulation, file, &[17]);
        assert!(matches!(impostor(&simulation, forge).await, Answer::Denied(_)));
        proxy.wait_for_log(reason);
        assert_eq!(proxy.decisions("billing", "link", "allowed"), 0);
        assert!(!proxy.admin("/metrics").text().contains(r#"cid="17""#), "its link is in the pool");
    }
}

#[test]
fn a_faulty_gateway_file_is_refused_with_its_cause() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "a", 16);
    for (file, cause) in [
        ("", "it is empty"),
        ("instance: i-\nprograms: []", "no instance id"),
        ("programs: [{name: a, policy: a.yaml, ingress: [9]}]", "no port 9"),
        ("programs: [{name: a, policy: a.yaml, source_address: 0.0.0.0}]", "of its own"),
        ("programs: [{name: a}]", "either `accept` or `policy`"),
        ("programs: [{name: a, accept: [{PCR0: abc}]}]", "3 hex digits"),
        ("programs: [{name: a, accept: []}]", "lists no PCRs"),
        ("programs: [{name: 'a\"', policy: a.yaml}]", "a name is 1 to 64"),
        ("programs: [{name: a, policy: a.yaml}, {name: a, policy: a.yaml}]", "listed twice"),
        ("programs: [{name: a, policy: a.yaml, egress: {allow: [10.0.0.0/33]}}]", "CIDR"),
        ("programs: [{name: a, policy: a.yaml, source_address: 192.0.2.1}]", "source address"),
    ] {
        simulation.write("gateway.yaml", file);
        let mut command = simulation.proxy_command();
        let refusal = Process::start(command.arg("--gateway").arg(simulation.file("gateway.yaml")));
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(cause) && refusal.contains("gateway.yaml"), "{refusal}");
    }
}

#[test]
fn outside_simulation_a_policys_own_root_needs_a_flag() {
    let simulation = Simulation::new();
    let _enclave = program(&simulation, "a", 16);
    // The second entry's fault stops the proxy once the first has been read, before any socket.
    let file = "instance: i-0a\nprograms: [{name: a, policy: a.yaml}, {name: b}]";
    simulation.write("gateway.yaml", file);
    let refusal = |flags: &[&str]| {
        let mut command = vestibule("proxy");
        command.args(["--cid=16", "--gateway"]).arg(simulation.file("gateway.yaml"));
        Process::start(command.args(flags)).unwrap_err().to_string()
    };
    let without = refusal(&[]);
    assert!(without.contains("a.yaml") && without.contains("--allow-simulated"), "{without}");
    assert!(refusal(&["--allow-simulated"]).contains("the program \"b\""));
}
