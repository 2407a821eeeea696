//! The examples, by their guides' own commands.

use std::io::Read;

use test_support::client::Connection;
use test_support::namespace;
use test_support::postgres::Postgres;

use crate::common::blocks;
use crate::workspace::Workspace;

fn example<const N: usize>(name: &str, guide: &'static str) -> (Workspace, [&'static str; N]) {
    let workspace = Workspace::new("");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    workspace.shell(&format!("find '{source}/{name}' -maxdepth 1 -type f -exec cp -t . {{}} +"));
    (workspace, blocks(guide, "sh").try_into().unwrap())
}

#[test]
#[ignore = "needs namespaces, curl, jq and openssl"]
fn a_third_party_checks_the_signers_signature_offline() {
    let (workspace, [_install, certify, run, sign, check, watch]) =
        example("signer", include_str!("../../../docs/guides/signer.md"));
    namespace::enter("").unwrap();
    workspace.shell(certify);
    let run = workspace.start(run);
    workspace.shell(sign);
    run.wait_for_log("CN=billing").unwrap();
    assert_eq!(workspace.shell(watch), "signer_signatures_total 1\n");

    let (fetch, offline) = check.split_once('\n').unwrap();
    workspace.shell(fetch);
    drop(run);
    assert_eq!(workspace.shell(offline), "Verified OK\n");
    workspace.write("message", "pay 6");
    workspace.expect(offline, 1, "Verification failure");
}

#[test]
#[ignore = "needs root, namespaces, /dev/net/tun, curl, PostgreSQL, Python and its registry"]
fn one_python_image_runs_as_staging_and_production_as_root() {
    let (workspace, [files, build, staging, production, call, swapped, tunnel, follow]) =
        example("events", include_str!("../../../docs/guides/python-service.md"));
    workspace.shell(files);
    namespace::enter("").unwrap();
    let _database = Postgres::start("events", &["staging", "production"]).unwrap();
    workspace.shell(build);
    let _environments = [staging, production].map(|line| workspace.start(line));
    assert_eq!(workspace.shell(call), "this is staging\nthis is production\n");
    for line in swapped.lines() {
        workspace.expect(line, 1, "refused (pcr): PCR16");
    }
    let image_alone = call.replace("staging.policy", "events.policy");
    workspace.expect(&image_alone, 1, "refused (settings)");

    let tunnel = workspace.start(tunnel);
    let mut early = Connection::open(tunnel.tcp("tunnel").unwrap()).unwrap();
    early.ask("/events").unwrap();
    assert_eq!(early.head().unwrap().header("content-type"), Some("text/event-stream"));
    workspace.expect(follow, 28, "stored\nid: 1\ndata: \"deployed\"\n");
    let mut live = [0; 20];
    early.0.read_exact(&mut live).unwrap();
    assert!(String::from_utf8_lossy(&live).contains("id: 1\ndata"), "{live:?}");
    let count = "psql -h 127.0.0.1 -U events -Atc 'SELECT count(*) FROM events' production";
    assert_eq!(workspace.shell(count), "0\n");
}
