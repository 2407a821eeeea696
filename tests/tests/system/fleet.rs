//! Enclaves that share their keys and state, and get certificates.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use test_support::client::{Connection, Reply, get, pattern};
use test_support::pebble::Pebble;
use test_support::port::ReservedPort;
use test_support::process::{Process, output, wait_for, wait_until};
use vestibule_attest::client::{Challenger, Mode};
use vestibule_attest::{Nonce, Purpose, Verifier};

use crate::common::{Proxy, policy, vestibule};
use crate::simulation::Simulation;

const ROLE_VARIABLE: &str = "VESTIBULE_SIMULATED_ROLE";
const CONFLICT: &str = "the app's state has a conflict";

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
        let fleet = Self { simulation: Simulation::new(), addresses: addresses() };
        fleet.rewrite_manifest(more, "");
        fleet
    }

    /// `sync` goes into that block.
    fn rewrite_manifest(&self, more: &str, sync: &str) {
        let peers = self.addresses.map(|address| address.to_string()).join(", ");
        self.simulation.rewrite_manifest(&format!(
            "{more}egress: {{allow: [localhost, 127.0.0.0/8]}}\nsync: {{listen_port: 19444, peers: [{peers}], {sync}}}\n"
        ));
    }

    fn enclave_command(&self, index: u8) -> Command {
        self.simulation.egress_app_command(16 + u32::from(index))
    }

    fn proxy(&self, index: u8, flags: &[&str]) -> Proxy {
        let ip = self.addresses[usize::from(index)].to_string();
        let mut command = self.simulation.proxy_command();
        Proxy::start(command.args(["--cid", &(16 + index).to_string(), "--bind", &ip]).args(flags))
    }

    fn start(&self, index: u8, flags: &[&str]) -> Member {
        self.start_with(index, flags, &[])
    }

    fn start_with(&self, index: u8, flags: &[&str], variables: &[(&str, &str)]) -> Member {
        let mut command = self.enclave_command(index);
        let enclave = Process::start(command.envs(variables.iter().copied())).unwrap();
        Member { _enclave: enclave, proxy: self.proxy(index, flags) }
    }

    /// Leaves the member a raw route for its clients, and no link to reach its peers by.
    fn cut_off(&self, index: u8, member: &mut Member) {
        member.proxy = self.simulation.forwarder(16 + u32::from(index), &[]);
    }

    fn reconnect(&self, index: u8, member: &mut Member) {
        member.proxy = self.proxy(index, &[]);
        member.proxy.wait_until_ready(true);
    }

    fn join(&self, index: u8, flags: &[&str]) -> Member {
        let member = self.start(index, flags);
        member.proxy.wait_until_ready(true);
        member
    }

    /// The key that an attested client finds at `address`.
    #[tokio::main(flavor = "current_thread")]
    async fn key_at(&self, address: SocketAddr) -> String {
        let uri = format!("https://{address}").parse().unwrap();
        let mut client = Challenger::connect(&uri).await.unwrap();
        let reply = client.fetch(Mode::Plain, Nonce::random()).await.unwrap();
        let verified = reply.verify(&Verifier::new(policy(self.simulation.dir()))).unwrap();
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
        self.post("/state", state).status
    }

    fn post(&self, path: &str, body: &[u8]) -> Reply {
        Connection::open(self.proxy.plain()).unwrap().post(path, body).unwrap()
    }

    fn wait_for_state(&self, state: &[u8]) {
        wait_until("the state to spread", || self.state() == state).unwrap();
    }
}

#[test]
fn keys_and_state_pass_to_each_newcomer_and_outlive_their_creator() {
    let fleet = Fleet::new("");
    let first = fleet.start(0, &[]);
    first.proxy.wait_for_status();
    assert!(!first.proxy.is_ready(), "it made keys without `create-keys`");
    output(vestibule("proxy").args(["create-keys", "--simulate"]).arg(fleet.simulation.dir()))
        .unwrap();
    first.proxy.wait_until_ready(true);
    let key = fleet.key_at(first.proxy.tls());
    let largest = pattern(1 << 20);
    assert_eq!(first.set_state(&pattern((1 << 20) + 1)), 400);
    assert_eq!(first.set_state(&largest), 200);

    // `--create-keys` does nothing while a peer has the keys.
    let second = fleet.join(1, &["--create-keys"]);
    assert!(second.state() == largest);
    assert_eq!(second.set_state(b"newer"), 200);
    first.wait_for_state(b"newer");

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
    let mut first = fleet.join(0, &["--create-keys"]);
    let key = fleet.key_at(first.proxy.tls());
    fleet.cut_off(0, &mut first);
    let second = fleet.join(1, &["--create-keys"]);
    fleet.reconnect(0, &mut first);

    assert_eq!(second.set_state(b"the second's"), 200);
    first.proxy.wait_for_log("two enclaves have created keys");
    assert_eq!((first.state(), fleet.key_at(first.proxy.tls())), (Vec::new(), key.clone()));
    assert_ne!(fleet.key_at(second.proxy.tls()), key);
}

#[test]
fn an_enclave_under_another_role_gets_nothing_by_default() {
    let fleet = Fleet::new("");
    let first = fleet.join(0, &["--create-keys"]);
    let role = [(ROLE_VARIABLE, "arn:aws:iam::999999999999:role/stranger")];
    let stranger = fleet.start_with(1, &[], &role);
    let is_refused = || first.proxy.process.log().contains("PCR3");
    wait_until("a verdict", || is_refused() || stranger.proxy.is_ready()).unwrap();
    assert!(!stranger.proxy.is_ready(), "it has joined");
    assert!(first.proxy.process.log().contains("`role: any`"));
}

#[test]
fn an_enclave_without_a_role_starts_only_with_role_any() {
    let fleet = Fleet::new("");
    let error = Process::start(fleet.enclave_command(0).env(ROLE_VARIABLE, "")).unwrap_err();
    assert!(error.to_string().contains("add `role: any`"), "{error}");

    fleet.rewrite_manifest("", "role: any");
    let _first = fleet.start_with(0, &["--create-keys"], &[(ROLE_VARIABLE, "")]);
    fleet.join(1, &[]);
}

#[test]
fn a_write_to_an_old_state_replaces_no_newer_one_until_the_app_settles_them() {
    let fleet = Fleet::new("");
    let first = fleet.join(0, &["--create-keys"]);
    // The enclave is among its own peers, and must not count itself.
    let alone = first.post("/state", b"old").text();
    let mut second = fleet.join(1, &[]);
    fleet.cut_off(1, &mut second);
    assert_eq!(first.set_state(b"new"), 200);
    let cut_off = second.post("/state", &[&second.state()[..], b", changed"].concat()).text();

    fleet.reconnect(1, &mut second);
    let is_reported = || first.proxy.process.log().contains(CONFLICT);
    wait_until("the two to meet", || is_reported() || first.state() != b"new").unwrap();
    assert_eq!(String::from_utf8_lossy(&first.state()), "new");
    assert_eq!([alone, cut_off], ["on a peer: false, in conflict: false"; 2]);
    second.proxy.wait_for_log(CONFLICT);
    assert_eq!(second.state(), b"old, changed");

    // To know of the conflict is not to settle it.
    assert_eq!(second.post("/state", b"stale").text(), "on a peer: true, in conflict: true");
    assert_eq!(first.state(), b"new");

    let third = fleet.join(2, &[]);
    assert_eq!(third.post("/settle", b"").text(), "on a peer: true, in conflict: false");
    for member in [&first, &second, &third] {
        member.wait_for_state(b"new+stale");
    }
    first.proxy.wait_for_log("the conflict in the app's state is settled");
}

#[test]
fn a_task_cannot_write_over_a_state_that_only_another_task_has_read() {
    let fleet = Fleet::new("");
    let first = fleet.join(0, &["--create-keys"]);
    assert_eq!(first.set_state(b"old"), 200);
    let second = fleet.join(1, &[]);

    // The app has read the state by the time that it asks for the body, which the parent holds.
    let mut held = Connection::open(second.proxy.plain()).unwrap();
    held.send(
        "POST /append HTTP/1.1\r\nhost: test\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n",
    )
    .unwrap();
    assert_eq!(held.head().unwrap().status, 100);
    assert_eq!(first.set_state(b"new"), 200);
    second.wait_for_state(b"new");
    held.send("!").unwrap();
    let refusal = held.reply().unwrap().text();
    assert!(refusal.contains("read it again"), "{refusal}");

    assert_eq!(second.post("/append", b"2").status, 200);
    first.wait_for_state(b"new2");
    assert_eq!(first.post("/append", b"1").status, 200);
    second.wait_for_state(b"new21");
}

/// A supervised program's view: nitriding's routes, on this loopback port.
struct Program(ReservedPort);

impl Program {
    fn get(&self, path: &str) -> Reply {
        get(self.0.address, &format!("/enclave/{path}")).unwrap()
    }

    /// `read` is the reply that the new state was made from.
    fn put(&self, read: Option<&Reply>, state: &str) -> Reply {
        let mut connection = Connection::open(self.0.address).unwrap();
        connection.put("/enclave/state", read.map(|read| header(read, "etag")), state).unwrap()
    }

    fn wait_for(&self, state: &str, conflicts: &str) -> Reply {
        let is_wanted = |reply: &Reply| {
            reply.text() == state && header(reply, "vestibule-conflicts") == conflicts
        };
        wait_for(state, || Some(self.get("state")).filter(is_wanted)).unwrap()
    }
}

fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    reply.header(name).unwrap_or_else(|| panic!("no {name} in {reply:?}"))
}

#[test]
fn a_supervised_program_writes_only_over_what_it_read_and_can_settle_a_conflict() {
    let fleet = Fleet::new("");
    // The enclaves share this machine's loopback, so their manifests differ in one port.
    let image = format!("0={}", "1".repeat(96));
    let join = |index, flags| {
        let reserved = ReservedPort::new().unwrap();
        let port = reserved.address.port();
        fleet.rewrite_manifest(&format!("nitriding: {{internal_port: {port}}}\n"), "");
        let member = fleet.start_with(index, flags, &[("VESTIBULE_SIMULATED_PCRS", &image)]);
        member.proxy.wait_until_ready(true);
        (member, Program(reserved))
    };
    let (_first, one) = join(0, &["--create-keys"]);
    let (mut second, two) = join(1, &[]);
    assert_eq!([one.get("state").status, two.get("state").status], [410, 503]);
    assert_eq!(header(&one.put(None, "1"), "vestibule-on-peer"), "true");

    // A peer's write arrives while one program holds what it read.
    let outdated = one.get("state");
    two.wait_for("1", "0");
    assert_eq!(header(&two.put(None, "2"), "vestibule-on-peer"), "true");
    let refusal = one.put(None, "1, changed");
    assert!(refusal.status == 409 && refusal.text().contains("read it again"), "{refusal:?}");
    one.wait_for("2", "0");
    assert_eq!(one.put(Some(&outdated), "1, changed").status, 412);
    assert_eq!(one.put(None, "3").status, 200);
    let read = one.get("state");
    two.wait_for("3", "0");

    fleet.cut_off(1, &mut second);
    assert_eq!(header(&one.put(Some(&read), "one"), "vestibule-on-peer"), "false");
    assert_eq!(two.put(None, "two").status, 200);
    fleet.reconnect(1, &mut second);
    two.wait_for("two", "1");
    one.wait_for("one", "1");
    let both = one.get("state/conflicts");
    assert_eq!(both.text(), r#"{"conflicts":["dHdv"],"state":"b25l"}"#);
    assert_eq!(header(&one.put(Some(&both), "both"), "vestibule-conflicts"), "0");
    two.wait_for("both", "0");
}

#[test]
#[ignore = "needs namespaces, pebble, openssl and curl"]
fn certificates_are_renewed_under_load_whichever_enclave_the_ca_reaches() {
    test_support::namespace::enter("127.0.0.1 keyless.test").unwrap();
    let directory = 14000;
    let front = 5001;
    let pebble = Pebble::start(directory, front, 6).unwrap();
    let backend = crate::egress::destination(|_| Vec::new());
    let fleet = Fleet::new(&format!(
        "  - {{listen_port: 443, tls: {{acme: [localhost]}}}}
  - {{listen_port: 444, tls: {{acme: [keyless.test], session_keys: outside, backend: '{backend}'}}}}\n{}",
        pebble.manifest_block()
    ));
    let ports = ["--publish", "0:443", "--publish", "0:444"];
    let members =
        [fleet.join(0, &[&ports[..], &["--create-keys"]].concat()), fleet.join(1, &ports)];
    let [attested, keyless] = ["ingress:443", "ingress:444"]
        .map(|role| members.each_ref().map(|member| member.proxy.process.tcp(role).unwrap()));
    // The CA reaches only the second enclave, and that through its keyless TLS port.
    let route = format!("tcp:127.0.0.1:{front}=tcp:{}", keyless[1]);
    let _front = Proxy::start(vestibule("proxy").args(["--forward", &route]));

    let mut keys = BTreeSet::new();
    for count in 2..=4 {
        let is_renewed = || {
            keys.extend(attested.map(|address| fleet.key_at(address)));
            keys.len() >= count
        };
        wait_until("a new certificate", is_renewed).unwrap();
    }
    for address in attested.into_iter().chain(keyless) {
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

const ACME_PORT: &str = "  - {listen_port: 443, tls: {acme: [localhost]}}\n";
const ORDERER: [&str; 3] = ["--publish", "0:443", "--create-keys"];

#[test]
#[ignore = "needs namespaces, pebble and openssl"]
fn failed_challenges_lengthen_one_pause_for_the_whole_fleet() {
    test_support::namespace::enter("").unwrap();
    let pebble = Pebble::start(14000, 5001, 3600).unwrap();
    let fleet = Fleet::new(&[ACME_PORT, &pebble.manifest_block()].concat());
    let first = fleet.join(0, &ORDERER);
    first.proxy.process.wait_for_log("next try in 15s").unwrap();
    let second = fleet.join(1, &ORDERER[..2]);
    second.proxy.process.wait_for_log("next try in").unwrap();
    assert!(second.proxy.process.log().contains("next try in 60s"));
}

#[test]
#[ignore = "needs namespaces, pebble and openssl"]
fn a_cas_retry_after_is_obeyed() {
    test_support::namespace::enter("").unwrap();
    let pebble = Pebble::start(14000, 5001, 3600).unwrap();
    let limited = r"printf 'HTTP/1.1 429 Later\r\nRetry-After: 7200\r\nContent-Length: 2\r\n\r\n{}' >dir
        exec openssl s_server -quiet -HTTP -accept 127.0.0.1:15000 -cert pebble.pem -key pebble.key";
    let _ca = Process::spawn(&mut pebble.shell(limited)).unwrap();
    wait_for("the CA", || std::net::TcpStream::connect("127.0.0.1:15000").ok()).unwrap();
    let block = pebble.manifest_block().replace(":14000", ":15000");
    let fleet = Fleet::new(&[ACME_PORT, &block].concat());
    fleet.join(0, &ORDERER).proxy.process.wait_for_log("next try in 7200s").unwrap();
}

#[test]
#[ignore = "needs namespaces, pebble 2.10, openssl, jq and curl"]
fn a_certificate_that_the_ca_withdraws_by_ari_is_replaced() {
    test_support::namespace::enter("").unwrap();
    let pebble = Pebble::start(14000, 5001, 90 * 86_400).unwrap();
    let fleet = Fleet::new(&[ACME_PORT, &pebble.manifest_block()].concat());
    let first = fleet.join(0, &ORDERER);
    let address = first.proxy.process.tcp("ingress:443").unwrap();
    let route = format!("tcp:127.0.0.1:5001=tcp:{address}");
    let _front = Proxy::start(vestibule("proxy").args(["--forward", &route]));
    first.proxy.process.wait_for_log("got a certificate").unwrap();
    let old = fleet.key_at(address);
    let withdraw = format!(
        r#"openssl s_client -connect {address} </dev/null | openssl x509 >leaf.pem
        jq -n --rawfile leaf leaf.pem '{{Certificate: $leaf, ARIResponse: {{suggestedWindow:
            {{start: "2020-01-01T00:00:00Z", end: "2020-01-02T00:00:00Z"}}}} | tojson}}' |
        curl -fsS --noproxy '*' --cacert root.pem -d @- https://localhost:14001/set-renewal-info/"#
    );
    output(&mut pebble.shell(&withdraw)).unwrap();
    assert_eq!(pebble.issued(), 1);
    // The first was told to ask again in six hours. A new one asks at once.
    let _second = fleet.join(1, &ORDERER[..2]);
    wait_until("a new certificate", || fleet.key_at(address) != old).unwrap();
    assert_eq!(pebble.issued(), 2);
}

#[test]
fn only_peers_with_equal_settings_get_the_keys() {
    let fleet = Fleet::new("settings: [REGION]\n");
    let start = |index, region: &str, flags: &[&str]| {
        fleet.simulation.write(region, &format!("REGION={region}"));
        let settings = format!("--settings={}", fleet.simulation.file(region).display());
        let proxy = fleet.proxy(index, &[flags, &[&settings]].concat());
        Member { _enclave: Process::start(&mut fleet.enclave_command(index)).unwrap(), proxy }
    };
    let first = start(0, "east", &["--create-keys"]);
    first.proxy.wait_until_ready(true);
    let other = start(1, "west", &[]);
    first.proxy.wait_for_log("PCR16, which measures the settings");
    start(2, "east", &[]).proxy.wait_until_ready(true);
    assert!(!other.proxy.is_ready());
}
