use vestibule_attest::{Policy, PolicyError, danger};

use crate::support::assert_says;
use crate::support::forge::{Forge, pcr_set};

/// Puts PCRs in place of `$A`, `$B` and `$C`. The last two also read as numbers.
fn fill(text: &str) -> String {
    let pcrs = [("$A", "ab"), ("$B", "00"), ("$C", "12")];
    pcrs.iter().fold(text.to_owned(), |text, (name, byte)| text.replace(name, &byte.repeat(48)))
}

fn expected() -> Policy {
    Policy::new([pcr_set([0xab, 0x00, 0x12])]).unwrap()
}

#[test]
fn files_as_people_save_them_give_one_policy() {
    let yaml = fill("accept:\n  - PCR0: $A\n    PCR1: $B\n    PCR2: '$C'\n");
    for text in [
        yaml.clone(),
        yaml.replace('\n', "\r\n"),
        format!("\u{feff}{yaml}"),
        format!("# Release 7\n---\n\n{}\n", yaml.replace('\n', "  \n\n")),
        yaml.trim_end().to_owned(),
        yaml.replace("ab", "AB").replace("PCR", "pcr"),
    ] {
        assert_eq!(Policy::parse(&text), Ok(expected()), "{text}");
    }
}

#[test]
fn nitro_clis_json_is_read_as_it_is() {
    let pcrs =
        fill(r#"{"HashAlgorithm": "Sha384 { ... }", "PCR0": "$A", "PCR1": "$B", "PCR2": "$C"}"#);
    for text in [
        format!("{{\n\t\"Measurements\": {pcrs}\n}}\n"),
        format!(r#"{{"EifVersion": 4, "Measurements": {pcrs}, "Metadata": {{"a": [null]}}}}"#),
        format!(r#"[{{"EnclaveCID": 16, "CPUIDs": [1, 3], "Measurements": {pcrs}}}]"#),
        format!("\u{feff}{pcrs}"),
    ] {
        assert_eq!(Policy::parse(&text), Ok(expected()), "{text}");
    }
}

#[test]
fn a_root_replaces_awss_only_through_the_danger_loaders() {
    let pem = Forge::new().root_pem;
    let text = format!("root: |\n  {}\nPCR0: $A\nPCR1: $B\nPCR2: $C", pem.replace('\n', "\n  "));
    let trusting = danger::trust_root(expected(), pem.as_bytes()).unwrap();
    assert_ne!(trusting, expected());
    assert_eq!(danger::parse_policy(&fill(&text)), Ok(trusting.clone()));
    assert_eq!(Policy::parse(&fill(&text)), Err(PolicyError::OwnRoot));
    let beside_measurements = format!(r#"{{"Measurements": {{"PCR0": "$A"}}, "root": {pem:?}}}"#);
    assert_eq!(Policy::parse(&fill(&beside_measurements)), Err(PolicyError::OwnRoot));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fill(&text)).unwrap();
    assert_eq!(danger::policy_from_file(&file).unwrap(), trusting);
    let ways = ["--allow-simulated", "danger::policy_from_file"];
    assert_says(Policy::from_file(&file).unwrap_err(), &ways);

    let from_windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    assert_eq!(danger::trust_root(expected(), from_windows.as_bytes()), Ok(trusting));
    assert_says(danger::trust_root(expected(), pem.repeat(2).as_bytes()).unwrap_err(), &["2 PEM"]);
}

#[test]
fn a_mistake_is_named_and_never_loosens_the_policy() {
    for (text, evidence) in [
        ("", &["no PCRs"][..]),
        ("accept: []", &["no PCRs"]),
        ("[]", &["no PCRs"]),
        ("accept:\n  - PCR0: $A\n  - PCR1: $A", &["set 2", "any code"]),
        ("accept:\n  - PCR0: $A\n  -\n", &["line 3"]),
        ("accept:\n  - PCR0: $A\n    PRC1: $A", &["PRC1", "line 3"]),
        ("accept:\n  - PCR0: $A\n    PCR1: abcd", &["PCR1 has 4 hex digits", "line 3"]),
        ("accept:\n  - PCR0: $A\n    PCR1:", &["PCR1 has 0", "line 3"]),
        (
            "accept:\n  - PCR0: $A\n    PCR0: $C",
            &["line 3: accept[0]: duplicate key `PCR0`; keep one"],
        ),
        ("PCR0: $A\nroot:", &["line 2: root: a value is missing"]),
        ("accept:\n  - PCR0:\u{a0}$A", &["line 2, column 10 has a no-break space"]),
        ("Measurements:\n  PCR0: $A\n\u{a0}\u{a0}PCR1: $A", &["line 3, column 1 has a no-break"]),
        (r#"{"PCR0": "$A""#, &["not valid YAML", "unclosed bracket"]),
        (r#"{"PCR0": "$A"} {}"#, &["text follows the end of the document"]),
        ("PCR0: '$A\n---\n", &["unclosed quote"]),
        ("```yaml\nPCR0: $A\n```", &["line 1", "Markdown fence"]),
        ("// v7\n{\n\"PCR0\": \"$A\"}", &["line 1: a comment begins with `#`"]),
        ("PCR0: $A\npcr0: $C", &["twice"]),
        ("PCR0: $A\nPCR32: $A", &["PCR32"]),
        ("PCR0: z$A", &["'z'"]),
        ("PCR0: $A\nallow_debug: true", &["allow_debug"]),
        ("PCR1: $A\naccept:\n  - PCR0: $A", &["more than one"]),
        ("Measurements: {PCR0: $A}\nPRC1: $A\nPCR2: $A", &["more than one"]),
        ("PCR0: $A\n---\nPCR0: $C", &["document"]),
        ("PCR0: $A\nroot: root.pem", &["root", "0 PEM"]),
        (r#"[{"EnclaveCID": 16}]"#, &["Measurements"]),
    ] {
        assert_says(Policy::parse(&fill(text)).expect_err(text), evidence);
    }
}

#[test]
fn an_unreadable_file_is_named_with_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("mine.yaml");
    assert_says(Policy::from_file(&path).unwrap_err(), &["mine.yaml", "No such file"]);
    std::fs::write(&path, b"\xff\xfea\0").unwrap();
    assert_says(Policy::from_file(&path).unwrap_err(), &["mine.yaml", "not UTF-8"]);
    assert_says(Policy::from_file("/dev/zero").unwrap_err(), &["over 1 MiB"]);
}

#[test]
fn a_mistyped_pcr_beside_measurements_is_refused() {
    for key in ["PCR_3", "pcr 3", "PCR300"] {
        let text = fill(&format!("Measurements: {{PCR0: $A}}\n{key}: $A"));
        assert_says(Policy::parse(&text).unwrap_err(), &["unknown key", key]);
    }
}

const REPORT: &str = r#"Start building the Enclave Image...
Using the locally available Docker image...
Enclave Image successfully created.
{
  "Measurements": {
    "HashAlgorithm": "Sha384 { ... }",
    "PCR0": "$A",
    "PCR1": "$B",
    "PCR2": "$C"
  }
}
"#;

#[test]
fn what_build_tools_print_gives_one_policy() {
    for text in [
        REPORT,
        &format!("#5 DONE 0.1s\nBuilt: sha256:{}\nEIF Info:\n{REPORT}$ ", "e".repeat(64)),
        &REPORT.replace(".\n{", ". {"),
        &format!("[+] Building 3s\n{}done {{1}}", REPORT.replace("Measurements", "measurements")),
        "$A PCR0\n$B PCR1\n$C PCR2\n",
        "wrote app.eif\nwarning: it is large\nPCR0: $A\nPCR1: $B\nPCR2:$C\n",
        "Writing PCRs\n$A  PCR0\n\n0x$B\tpcr1\n$C PCR2",
        "# The PCR values of v7\nPCR0=$A\nexport PCR1=\"$B\"\nPCR2 = '$C' # the app\n",
        "PCR0 $A\nPCR1 $B\nPCR2: $C",
        "PCR[0]: $A\nPCR 1: $B\nPCR[2] = $C",
        "accept:\n  - PCR0: 0x$A\n    PCR1: 0x$B\n    PCR2: \"0X$C\"",
        r#"{"measurements": {"pcr0": "0x$A", "pcr1": "$B", "pcr2": "$C"}}"#,
    ] {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for text in [text, &from_windows] {
            assert_eq!(Policy::parse(&fill(text)), Ok(expected()), "{text}");
        }
    }
}

#[test]
fn a_line_that_may_hold_a_pcr_is_never_skipped() {
    for (text, evidence) in [
        ("$A PCR0\n$B PRC1", &["line 2", "not understood"][..]),
        ("$A PCR0\n$B", &["line 2", "not understood"]),
        ("$A PCR0\n$B PCR1 old", &["line 2", "not understood"]),
        ("$A PCR0\nPCR1=", &["line 2", "not understood"]),
        ("$A PCR0\nPCR1 != $B", &["line 2", "not understood"]),
        ("PCR0=$A\n; PCR1=$B", &["line 2", "not understood"]),
        ("PCR0=$A\nPCRS3 is $ROLE", &["line 2", "not understood"]),
        ("$A PCR0\n# the role\r$B PRC3\r", &["line 3", "not understood"]),
        (&format!("PCR0={}\n{}", "a1".repeat(32), "a1".repeat(16)), &["line 2", "not understood"]),
        ("PCR0=$A PCR1=$B\nPCR2=$C", &["line 1", "not understood"]),
        ("$A PCR0\nabcd PCR1", &["line 2", "4 hex digits"]),
        ("$A PCR0\n$C PCR0", &["line 2", "twice"]),
        ("$A PCR0\n$C PCR32", &["line 2", "PCR32"]),
        ("$A PCR1\n$C PCR2", &["any code"]),
        ("accept:\n  - PCR0: $A\n    PCR1=$B", &["line "]),
        (&format!("PCR8: $A\n{REPORT}"), &["line 1", "not understood"]),
        (&format!("{REPORT}$A PCR3\n"), &["line 12", "not understood"]),
        (&REPORT.replace("PCR1", "PRC1"), &["line 8", "PRC1"]),
        (&REPORT.repeat(2), &["line 18", "one build"]),
        (r#"{"Measurements": {"PCR0": "$A"}, "measurements": {"PCR0": "$C"}}"#, &["twice"]),
    ] {
        assert_says(Policy::parse(&fill(text)).expect_err(text), evidence);
    }
}

#[test]
fn pcrs_are_never_picked_out_of_a_file_that_says_more_about_them() {
    for text in [
        "# old: {\"Measurements\": {\"PCR0\": \"$A\"}}\naccept:\n  - TODO",
        "Building\n# {\"Measurements\": {\"PCR0\": \"$A\"}}",
        "// {\"Measurements\": {\"PCR0\": \"$A\"}}",
        "{\n\"accept\": [],\n\"revoked\": [\n{\n\"PCR0\": \"$A\"\n}\n]\n}",
        "{\n\"accept\": [\n{\n\"PCR0\": \"$A\"\n}\n],\n\"max_age\": \"1s\"\n}",
        "{\"revoked\": {\"Measurements\": {\"PCR0\": \"$A\"}}}",
        "deny:\n  - {\"Measurements\": {\"PCR0\": \"$A\"}}",
        "deny: {\"Measurements\": {\"PCR0\": \"$A\"}}",
        "revoked:\n  PCR0=$A",
        "Reject:\n  $A PCR0",
        "PCR0=$A\n// PCR1=$B",
        "revoked builds:\n  PCR0: $A",
        "revoked builds:\n  {\"Measurements\": {\"PCR0\": \"$A\"}}",
        "status: do not use\nPCR0: $A",
        "[revoked]\nPCR0 = \"$A\"",
        "revoked=true\nPCR0=$A",
        "/*\nPCR0=$A\n*/",
        "<!--\nPCR0=$A\n-->",
        "PCR0=$A\nPCRS3=$ROLE",
        "PCR0=$A\nmax_age: 1s",
        "PCR0: $A\nmax_age: 5 minutes",
        &format!("{REPORT}max_age: 1s"),
    ] {
        assert!(Policy::parse(&fill(text)).is_err(), "{text}");
    }
}
