//! `cost`: what crosses the enclave's boundary, and what is and is not counted.

use serde_json::Value;

use crate::program::{number, run};

fn design<'a>(comparison: &'a Value, name: &str) -> &'a Value {
    comparison["designs"].as_array().unwrap().iter().find(|it| it["design"] == name).unwrap()
}

#[test]
fn with_keyless_tls_a_full_handshake_crosses_once_each_way_and_a_resumed_one_never() {
    let json = run("cost --counters none --sizes 1KB,200KB -n 4").succeeded();
    let json = json.json("vestibule-cost.json");
    let cases = json["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let crossed = |name| ["inward", "outward"].map(|way| &design(case, name)["crossings"][way]);
        let expected = if case["handshake"] == "full" { 1.0 } else { 0.0 };
        assert_eq!(crossed("keys_outside").map(number), [expected; 2], "{case}");
        assert!(crossed("keys_inside").iter().all(|frames| number(frames) >= 2.0), "{case}");
        assert!(design(case, "plain")["crossings"].is_null());
    }
}

#[test]
fn what_was_not_counted_is_missing_and_not_zero() {
    let finished = run("cost --counters none --sizes 1KB --keys rsa --handshakes full,full -n 2");
    let finished = finished.succeeded();
    let json = finished.json("vestibule-cost.json");
    assert_eq!(json["added_instructions"].get("keys_inside"), Some(&Value::Null));
    assert_eq!(json["cases"].as_array().unwrap().len(), 1);
    for costs in [&json["startup"][0], &json["cases"][0]].map(|it| design(it, "keys_inside")) {
        for key in ["instructions", "enclave_share", "cache_misses", "cache_miss_cycle_share"] {
            assert_eq!(costs.get(key), Some(&Value::Null), "{key}");
        }
        assert!(number(&costs["cpu_us"]) > 0.0 && number(&costs["context_switches"]) > 0.0);
    }
    assert_eq!(finished.stdout.matches("missing").count(), 2 * (3 + 5 + 5), "{}", finished.stdout);
}

#[test]
#[ignore = "needs valgrind"]
fn valgrind_finds_the_work_where_each_design_puts_it() {
    let args = "cost --counters valgrind --sizes 1KB --keys ecdsa --handshakes resumed -n 4";
    let json = run(args).succeeded().json("vestibule-cost.json");
    let metric = |name, key| number(&design(&json["cases"][0], name)[key]);
    // A request is counted apart from start-up, and a key exchange alone takes more than this.
    let startup = number(&design(&json["startup"][0], "plain")["instructions"]);
    assert!((100e3..startup / 2.0).contains(&metric("plain", "instructions")), "{json}");
    assert!(metric("keys_outside", "enclave_share") < 0.25, "{json}");
    assert!(metric("keys_inside", "enclave_share") > 0.5, "{json}");
    assert!(metric("keys_inside", "added_instructions") > 0.0, "{json}");
}
