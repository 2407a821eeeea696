//! Enclaves that share their keys and state, and get certificates.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Instant;

use vestibule_attest::client::{Challenger, Mode};
use vestibule_attest::{Nonce, Purpose, Verifier, danger};
use xtask::client::{Connection, get, pattern};
use xtask::process::{Process, output, wait_for};

use crate::stack::{Proxy, Simulation, subject};

/// Three loopback addresses that no other test uses, since peers must be known before they start.
fn addresses() -> [Ipv4Addr; 3] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    [(); 3].map(|()| Ipv4Addr::new(127, high | 0x80, low, NEXT.fetch_add(1, Relaxed)))
}

struct Fleet {
    simulation: Simulation,
    addresses: [Ipv4Addr; 3],
}

struct Member {
    _enclave: Process,
    proxy: Proxy,
}

impl Fleet {
    /// `more` goes on the manifest's list of ingress.
    fn new(more: &str) -> Self {
        let addresses = addresses();
        let peers = addresses.map(|address| address.to_string()).join(", ");
        let blocks = format!(
            "{more}egress: {{allow: [localhost, 127.0.0.0/8]}}\nsync: {{listen_port: 19444, peers: [{peers}]}}\n"
        );
        Self { simulation: Simulation::with_manifest(&blocks), addresses }
    }

    fn start(&self, index: u8, flags: &[&str]) -> Member {
        let (cid, ip) = (16 + u32::from(index), self.addresses[usize::from(index)].to_string());
        let mut command = self.simulation.proxy_command();
        command.args(["--cid", &cid.to_string(), "--bind", &ip]).args(flags);
        Member { _enclave: self.simulation.connected(cid), proxy: Proxy::start(&mut command) }
    }

    fn join(&self, index: u8, flags: &[&str]) -> Member {
        let member = self.start(index, flags);
        member.proxy.wait_until_ready(true);
        member
    }

    /// The key that an attested client finds at `address`.
    fn key_at(&self, address: SocketAddr) -> String {
        let verifier =
            Verifier::new(danger::policy_from_file(self.simulation.file("policy.yaml")).unwrap());
        let attest = async {
            let mut client =
                Challenger::connect(&format!("https://{address}").parse().unwrap()).await?;
            client.fetch(Mode::Plain, Nonce::random()).await
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let verified = runtime.block_on(attest).unwrap().verify(&verifier).unwrap();
        match verified.document().statement().unwrap().unwrap().purpose {
            Purpose::Https { key: Some(key) } => key.to_string(),
            other => panic!("{other:?}"),
        }
    }
}

impl Member {
    fn state(&self) -> Vec<u8> {
        get(self.proxy.plain(), "/state").unwrap().body
    }

    fn set_state(&self, state: &[u8]) -> u16 {
        Connection::open(self.proxy.plain()).unwrap().post("/state", state).unwrap().status
    }
}

#[test]
fn keys_and_state_pass_to_each_newcomer_and_outlive_their_creator() {
    let fleet = Fleet::new("");
    let first = fleet.start(0, &[]);
    first.proxy.wait_for_metric(r#"links_ready{cid="16"}"#, |ready| ready == 0);
    assert!(!first.proxy.is_ready(), "it made keys without the operator's word");
    output(subject("proxy").args(["create-keys", "--simulate"]).arg(fleet.simulation.dir()))
        .unwrap();
    first.proxy.wait_until_ready(true);
    let (key, largest) = (fleet.key_at(first.proxy.tls()), pattern(1 << 20));
    assert_eq!(first.set_state(&pattern((1 << 20) + 1)), 400);
    assert_eq!(first.set_state(&largest), 200);

    // Leave to create is not used while a peer has the keys.
    let second = fleet.join(1, &["--create-keys"]);
    assert!(second.state() == largest);
    assert_eq!(second.set_state(b"newer"), 200);
    wait_for("the update to spread", || (first.state() == b"newer").then_some(())).unwrap();

    drop(first);
    let third = fleet.join(2, &[]);
    assert_eq!(third.state(), b"newer");
    assert_eq!(
        [&second, &third].map(|member| fleet.key_at(member.proxy.tls())),
        [key.clone(), key]
    );
}

#[test]
fn two_creators_stay_apart_and_say_so() {
    let fleet = Fleet::new("");
    let first = fleet.join(0, &["--create-keys"]);
    let key = fleet.key_at(first.proxy.tls());
    let Member { _enclave: cut_off, proxy } = first;
    drop(proxy);
    let second = fleet.join(1, &["--create-keys"]);
    let mut command = fleet.simulation.proxy_command();
    let proxy = Proxy::start(command.args(["--bind", &fleet.addresses[0].to_string()]));
    let first = Member { _enclave: cut_off, proxy };
    first.proxy.wait_until_ready(true);

    assert_eq!(second.set_state(b"the second's"), 200);
    first.proxy.wait_for_log("two enclaves have created keys");
    assert_eq!((first.state(), fleet.key_at(first.proxy.tls())), (Vec::new(), key.clone()));
    assert_ne!(fleet.key_at(second.proxy.tls()), key);
}

#[test]
#[ignore = "needs namespaces, pebble, openssl and curl"]
fn certificates_are_renewed_under_load_whichever_enclave_the_ca_reaches() {
    xtask::namespace::enter("127.0.0.1 keyless.test").unwrap();
    let directory = 14000;
    let front = 5001;
    let pebble = xtask::pebble::Pebble::start(directory, front, 6).unwrap();
    let backend = crate::egress::destination(|_| Vec::new());
    let fleet = Fleet::new(&format!(
        "  - {{listen_port: 443, tls: {{acme: [localhost]}}}}
  - {{listen_port: 444, tls: {{acme: [keyless.test], session_keys: outside, backend: '{backend}'}}}}\n{}",
        pebble.manifest_block()
    ));
    let ports = ["--publish", "0:443", "--publish", "0:444"];
    let members =
        [fleet.join(0, &[&ports[..], &["--create-keys"]].concat()), fleet.join(1, &ports)];
    let [inside, outside] = ["ingress:443", "ingress:444"]
        .map(|role| members.each_ref().map(|member| member.proxy.process.tcp(role).unwrap()));
    // The CA reaches only the second enclave, and that through the port whose sessions end outside.
    let route = format!("tcp:127.0.0.1:{front}=tcp:{}", outside[1]);
    let _front = Proxy::start(subject("proxy").args(["--forward", &route]));

    let (start, mut keys) = (Instant::now(), BTreeSet::new());
    while keys.len() < 4 {
        keys.extend(inside.map(|address| fleet.key_at(address)));
        let logs = || members.each_ref().map(|member| member.proxy.process.log());
        assert!(start.elapsed().as_secs() < 90, "{} keys: {:#?}", keys.len(), logs());
    }
    for address in inside.into_iter().chain(outside) {
        let mut show = Command::new("openssl");
        show.args(["s_client", "-connect", &address.to_string()])
            .stdin(std::process::Stdio::null());
        let shown = String::from_utf8(show.output().unwrap().stdout).unwrap();
        assert!(shown.contains("issuer=CN = Pebble Intermediate"), "{shown}");
    }
    let record = get(members[1].proxy.plain(), "/attestation/caa").unwrap().text();
    let names = record.lines().map(|line| line.split_once(" CAA 0 issue").unwrap().0);
    assert_eq!(names.collect::<BTreeSet<_>>(), ["keyless.test.", "localhost."].into());
    assert!(record.lines().all(|line| line.contains("accounturi=https://")));
    let logs = members.each_ref().map(|member| member.proxy.process.log()).concat();
    let accounts = logs.split("accounturi=").skip(1).filter_map(|rest| rest.split(';').next());
    assert_eq!(accounts.collect::<BTreeSet<_>>().len(), 1);
}
