//! What the egress rules permit.

use std::net::Ipv4Addr;

use proptest::prelude::*;
use vestibule_manifest::{Decision, Destination};

use crate::parse;

fn decide(allow: &[&str], deny: &[&str], destination: &str) -> Decision {
    let manifest = parse(&format!("egress:\n  allow: {allow:?}\n  deny: {deny:?}"));
    manifest.expect("valid rules").egress().decide(&destination.parse().expect("a destination"))
}

#[track_caller]
fn assert_rule(rule: &str, matches: &[&str], misses: &[&str]) {
    for destination in matches {
        assert!(decide(&[rule], &[], destination).is_allowed(), "{rule} misses {destination}");
        assert!(matches!(decide(&[rule], &[rule], destination), Decision::Denied(_)));
    }
    for destination in misses {
        assert_eq!(decide(&[rule], &[], destination), Decision::Unlisted, "{destination}");
    }
}

#[test]
fn the_address_that_a_name_leads_to_is_judged_too() {
    for (allow, deny, address, is_allowed) in [
        ("'**'", "", "192.0.2.1", true),
        ("'**'", "10.0.0.0/8", "10.1.2.3", false),
        ("'**'", "10.0.0.0/8", "::ffff:10.1.2.3", false),
        ("'**'", "10.0.0.0/8:22", "10.1.2.3", true),
        ("'**'", "", "127.0.0.1", false),
        ("'**'", "", "0.0.0.0", false),
        ("'**'", "", "::", false),
        ("'**'", "", "169.254.7.7", false),
        ("'**'", "", "fe80::1", false),
        ("'**'", "", "fd00:ec2::7", false),
        ("'**', host", "", "::1", true),
        ("'**', host", "", "169.254.7.7", false),
        ("'**', host:22", "", "127.0.0.1", false),
        ("'**', 169.254.7.7", "", "169.254.7.7", true),
        ("'**', 0.0.0.0/0", "host", "127.0.0.1", false),
        ("'**', 0.0.0.0/0", "", "127.0.0.1", false),
        ("'**', 0.0.0.0/0", "", "169.254.7.7", false),
        ("'**', '::/0'", "", "fd00:ec2::7", false),
        ("0.0.0.0/0", "", "192.0.2.1", false),
    ] {
        let manifest = parse(&format!("egress: {{allow: [{allow}], deny: [{deny}]}}"));
        let name = "a.example:80".parse();
        let address = address.parse().expect("an address");
        let decision =
            manifest.expect("rules").egress().decide_address(&name.expect("a name"), address);
        assert_eq!(decision.is_allowed(), is_allowed, "{allow} but {deny}: {address}");
    }
}

#[test]
fn a_name_exists_if_any_of_its_ports_is_permitted() {
    let rules = "egress: {allow: ['*.a:1', b, c, 10.0.0.1], deny: [x.a:1, y.a:2, b, c:22]}";
    let manifest = parse(rules).expect("rules");
    let names = ["x.a", "Y.a.", "b", "c", "d", "10.0.0.1", "host", "a b"];
    let permitted = names.into_iter().filter(|name| manifest.egress().permits_name(name));
    assert_eq!(permitted.collect::<Vec<_>>(), ["Y.a.", "c"]);
}

#[test]
fn one_star_is_exactly_one_label() {
    assert_rule("*.example.com", &["a.example.com:1"], &["a.b.example.com:1", "example.com:1"]);
    assert_rule("web.*.example.com", &["web.eu.example.com:1"], &["db.eu.example.com:1"]);
}

#[test]
fn two_stars_are_one_or_more_labels_and_come_first() {
    assert_rule(
        "**.example.com",
        &["a.example.com:1", "a.b.example.com:1"],
        &["example.com:1", "a.badexample.com:1", "a.example.com.evil.org:1"],
    );
    for rule in ["kms.**.amazonaws.com", "*.**.example.com:443", "**.**.example.com", "a.**"] {
        for list in ["allow", "deny"] {
            let error = parse(&format!("egress:\n  {list}: ['{rule}']")).unwrap_err();
            assert_eq!((error.line(), error.key()), (Some(4), Some(&*format!("egress.{list}[0]"))));
            assert!(error.to_string().contains("write `*` for each unknown label"), "{error}");
        }
    }
}

#[test]
fn a_local_address_needs_a_rule_that_lies_wholly_inside_a_local_range() {
    let wide = ["**", "0.0.0.0/0", "::/0", "126.0.0.0/7", "169.254.0.0/15", "fd00::/8", "fe00::/7"];
    for (destination, rule) in [
        ("127.0.0.1:80", "127.0.0.0/8"),
        ("127.9.9.9:80", "127.9.9.9:80"),
        ("0.0.0.0:80", "host"),
        ("[::ffff:127.0.0.1]:80", "::ffff:127.0.0.0/104"),
        ("169.254.7.7:80", "169.254.0.0/16"),
        ("[::1]:80", "::1"),
        ("[::]:80", "::1"),
        ("[fe80::7]:80", "fe80::/10"),
        ("[fd00:ec2::7]:80", "fd00:ec2::/32"),
    ] {
        let Decision::Local(address) = decide(&wide, &[], destination) else {
            panic!("{destination}")
        };
        let named = address.to_string();
        assert!(Decision::Local(address).to_string().contains(&format!("add `{named}`")));
        for rule in [rule, &named] {
            let decision = decide(&[&wide[..], &[rule]].concat(), &[], destination);
            assert_eq!(decision.to_string(), format!("allowed by the egress.allow rule `{rule}`"));
        }
    }
    assert!(decide(&wide, &[], "[fd00:1::7]:80").is_allowed());
}

#[test]
fn case_and_a_trailing_dot_make_no_difference() {
    assert_rule("bad.com", &["BAD.com:1", "bad.com.:1"], &["a.bad.com:1"]);
    assert_rule("Bad.Com.", &["bad.com:1"], &[]);
}

#[test]
fn names_and_addresses_have_separate_rules() {
    assert_rule("**", &["a:1", "1.example:1"], &["10.0.0.1:1", "[::1]:1"]);
    assert_rule("0.0.0.0/0", &["10.0.0.1:1"], &["example.com:1", "[::1]:1"]);
    assert_rule("::/0", &["[2001:db8::1]:1"], &["10.0.0.1:1"]);
    assert_rule("10.1.2.3/8", &["10.0.0.0:1", "10.255.255.255:1"], &["11.0.0.0:1"]);
}

#[test]
fn only_its_own_name_matches_the_parent() {
    assert_rule("*", &["db:1"], &["host:1"]);
    assert_rule("**", &["host.example:1"], &["host:1", "HOST.:1"]);
    assert_rule("host", &["host:1", "HOST.:1"], &[]);
}

#[test]
fn a_port_narrows_a_rule() {
    assert_rule("example.com:443", &["example.com:443"], &["example.com:80"]);
    assert_rule("10.0.0.0/8:5432", &["10.1.1.1:5432"], &["10.1.1.1:22"]);
    assert_rule("[fd00::/8]:53", &["[fd00::1]:53"], &["[fd00::1]:54"]);
    assert_rule("[::1]:53", &["[::1]:53"], &["[::1]:54"]);
}

#[test]
fn an_ipv4_mapped_address_is_its_ipv4_address() {
    assert_rule("::ffff:10.0.0.1", &["10.0.0.1:1"], &["10.0.0.2:1"]);
    assert_rule("::ffff:10.0.0.0/104", &["10.9.9.9:1"], &["11.0.0.0:1"]);
    assert_rule("::/0", &[], &["[::ffff:10.0.0.1]:1"]);
}

#[test]
fn a_decision_names_its_rule() {
    let told = |destination| decide(&["10.0.0.0/8"], &["10.1.2.3"], destination).to_string();
    assert_eq!(told("10.1.2.4:1"), "allowed by the egress.allow rule `10.0.0.0/8`");
    assert_eq!(told("10.1.2.3:1"), "denied by the egress.deny rule `10.1.2.3`");
    assert_eq!(told("11.0.0.1:1"), "denied: no egress.allow rule matches");
}

#[test]
fn malformed_destinations_are_refused() {
    let long = format!("{}.com:1", "a".repeat(64));
    for text in ["", "a", "a:", "a:0", "a:+1", ":1", "::1:80", "[::1", "a..:1", "*.a:1", &long] {
        assert!(text.parse::<Destination>().is_err(), "{text}");
    }
}

proptest! {
    #[test]
    fn no_spelling_of_a_denied_address_gets_through(low in 0u32..1 << 24) {
        let number = 10 << 24 | low;
        let address = Ipv4Addr::from(number);
        for host in [address.to_string(), format!("[{}]", address.to_ipv6_mapped())] {
            let decision = decide(&["**", "0.0.0.0/0", "::/0"], &["10.0.0.0/8"], &format!("{host}:1"));
            prop_assert!(!decision.is_allowed());
        }
        for host in [number.to_string(), format!("{number:#X}"), format!("10.{low}"), format!("{address}.")] {
            let destination = format!("{host}:1").parse::<Destination>();
            prop_assert!(destination.is_err());
        }
    }

    #[test]
    fn a_destination_reads_back_as_it_displays(text in r"[\[\]aF01.:]{0,12}:[0-9]{1,3}") {
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse::<Destination>()?, destination);
        }
    }
}

#[test]
fn an_allow_rule_is_for_one_protocol_and_a_deny_rule_and_the_guard_are_for_both() {
    for (allow, deny, destination, is_allowed) in [
        ("a.test", "", "udp:a.test:53", false),
        ("'udp:a.test'", "", "a.test:53", false),
        ("'UDP:a.test:53'", "", "udp:A.test:53", true),
        ("'udp:a.test:53'", "", "udp:a.test:54", false),
        ("'udp:**'", "a.test", "udp:a.test:53", false),
        ("'udp:**', '**'", "'udp:a.test'", "udp:a.test:53", false),
        ("'udp:**', '**'", "'udp:a.test'", "a.test:53", true),
        ("'udp:[2001:db8::/32]:53'", "", "udp:[2001:db8::1]:53", true),
        ("'udp:0.0.0.0/0', 127.0.0.1", "", "udp:127.0.0.1:53", false),
        ("'udp:0.0.0.0/0'", "", "udp:224.0.0.1:53", false),
        ("'udp:host:8125'", "", "udp:host:8125", true),
        ("'udp:host', 0.0.0.0/0", "", "127.0.0.1:53", false),
        // A host of that name.
        ("'udp:53'", "", "udp:53", true),
    ] {
        let manifest = parse(&format!("egress: {{allow: [{allow}], deny: [{deny}]}}")).unwrap();
        let decision =
            manifest.egress().decide(&Destination::of_any_protocol(destination).unwrap());
        assert_eq!(decision.is_allowed(), is_allowed, "{allow} {deny} {destination}: {decision}");
    }
    assert!("udp:a.test:53".parse::<Destination>().is_err());
    let error = parse("egress: {allow: ['udp:a'], transparent: false}").unwrap_err();
    assert!(error.to_string().contains("only transparent egress carries UDP"), "{error}");
}

#[test]
fn dns_is_asked_only_about_a_permitted_name_and_its_services() {
    let text = "egress: {allow: ['a.test:1', 'udp:b.test', c.test, host], deny: ['*.*.c.test']}";
    let manifest = parse(text).unwrap();
    let ask = |name| manifest.egress().name_to_query(name);
    assert_eq!(ask("_MongoDB._tcp.A.test.").unwrap(), "_mongodb._tcp.a.test");
    assert!(ask("_sip._udp.b.test").is_some() && ask("c.test").is_some());
    for name in [
        "x.a.test",
        "_x.a.test",
        "x._tcp.a.test",
        "_x._y._z.a.test",
        "_x._y._x._y.a.test",
        "_longer-than-any-service._tcp.a.test",
        "_x y._tcp.a.test",
        "_x._tcp.c.test",
        "_x._tcp.d.test",
        "host",
        "_x._tcp.host",
    ] {
        assert_eq!(ask(name), None, "{name}");
    }
}
