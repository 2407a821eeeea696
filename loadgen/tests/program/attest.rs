//! `attest`: only documents that were checked are counted.

use crate::program::{number, run};
use crate::servers::Enclave;

#[test]
fn by_itself_it_measures_the_nsm_and_both_kinds_of_request() {
    let run = run("attest -d 900ms -c 32").succeeded();
    let sources = &run.json("vestibule-attest.json")["sources"];
    let metric = |source: &str, key: &str| number(&sources[source][key]);

    assert_eq!(metric("nsm", "signatures_verified"), 0.0);
    assert_eq!(metric("plain", "signatures_verified"), metric("plain", "successes"));
    assert!(
        (1.0..metric("batched", "successes")).contains(&metric("batched", "signatures_verified"))
    );
    let ratio = metric("batched", "requests_per_second") / metric("nsm", "requests_per_second");
    assert!((metric("batched", "ratio_to_nsm") - ratio).abs() < 1e-6);
    assert!(run.stdout.contains("only the nonce was checked"), "{}", run.stdout);
    assert!(run.file("vestibule-attest.svg").unwrap().contains("\nbatched\n"));
}

#[test]
fn requests_that_a_full_queue_turns_away_are_not_documents() {
    let enclave = Enclave::start();
    let args =
        format!("attest https://localhost -d 2s -c 600 {} {}", enclave.route(), enclave.policy());
    let plain = &run(&args).succeeded().json("vestibule-attest.json")["sources"]["plain"];
    assert!(number(&plain["busy"]) > 0.0, "{plain}");
    assert_eq!(plain["successes"], plain["signatures_verified"]);
    assert_eq!(number(&plain["successes"]) + number(&plain["busy"]), number(&plain["requests"]));
}

#[test]
fn one_connection_with_relayed_documents_voids_the_run() {
    let enclave = Enclave::start();
    // The first check and one of the two clients get through.
    let impostor = enclave.behind_impostor(2);
    let run = run(&format!("attest {} -d 1s -c 2 {}", impostor.url, enclave.policy()));
    let run = run.failed(1, "a document was refused");
    assert_eq!((run.file("vestibule-attest.json"), run.stdout.as_str()), (None, ""));
}

#[test]
fn a_policys_own_root_needs_a_flag() {
    let enclave = Enclave::start();
    let policy = enclave.policy().replace("--allow-simulated", "");
    for command in ["attest", "http"] {
        run(&format!("{command} https://127.0.0.1:1/ {policy}")).failed(2, "--allow-simulated");
    }
}

#[test]
fn the_nsm_can_be_measured_alone() {
    let json = run("attest --nsm --simulate . -d 200ms").succeeded().json("vestibule-attest.json");
    assert_eq!(json["sources"].as_object().unwrap().keys().collect::<Vec<_>>(), ["nsm"]);
    assert_eq!(json["environment"]["kind"], "simulated");
}
