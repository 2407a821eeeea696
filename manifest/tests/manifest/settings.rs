//! `settings`, `secrets`, and the files that supply them.

use vestibule_manifest::{Error, Manifest, SettingsError, Supplied};

use crate::parse;

const KMS: &str = "kms: {keys: ['arn:aws:kms:eu-west-1:111122223333:key/1']}
egress: {allow: ['kms.*.amazonaws.com', 169.254.169.254]}";

fn read(text: &str) -> Result<Supplied, Error> {
    Supplied::parse(text, "app.env")
}

fn manifest() -> Result<Manifest, Error> {
    parse(&format!("settings: [B, A]\nsecrets: [KEY]\n{KMS}"))
}

#[test]
fn a_file_as_people_write_one_gives_the_values_that_they_meant() {
    for (line, value) in [
        ("A=b", "b"),
        ("  export\tA = two words  # why", "two words"),
        ("A=", ""),
        ("A= # none", ""),
        ("A=#fff", "#fff"),
        ("A=http://h/?q=1#top", "http://h/?q=1#top"),
        ("A=pa$$word's", "pa$$word's"),
        (r#"A="b # c" # d"#, "b # c"),
        (r#"A="q\"\\\n\$\d""#, "q\"\\\n$\\d"),
        (r#"A='${B} \n "'"#, r#"${B} \n ""#),
        ("A=\"one\n# two\n\nthree\"", "one\n# two\n\nthree"),
        ("A=caf\u{e9}", "caf\u{e9}"),
    ] {
        let clean = format!("# settings\n\n{line}\n");
        for text in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), line.into(), clean] {
            assert_eq!(read(&text).unwrap().encode(), format!("A={value}\0").as_bytes(), "{text}");
        }
    }
}

#[test]
fn a_line_that_is_unclear_is_named_and_its_value_is_not() {
    for (text, evidence) in [
        ("A=1\nhunter2", "app.env:2: expected NAME=VALUE"),
        ("A: hunter2", "expected NAME=VALUE"),
        ("1A=hunter2", "expected NAME=VALUE"),
        ("A=\"hunter2\nB=1", "app.env:1: A: its quote is never closed"),
        ("A='hunter2' x", "text follows"),
        ("A=hunter2\n\nA=1", "app.env:3: A: it is set twice"),
        ("A=${HOME}/hunter2", "not expanded"),
        ("A=\"${HOME}/hunter2\"", "not expanded"),
        ("A=$HOME/hunter2", "not expanded"),
        ("A=\"x:$(cat hunter2)\"", "not expanded"),
        ("A=\u{201c}hunter2\u{201d}", "curly quote"),
        ("A=hunter2\0B=1", "zero byte"),
        (&format!("A={}", "hunter2".repeat(5000)), "over 32768 bytes"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(evidence) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn just_the_declared_names_are_taken_and_the_secrets_are_not_measured() {
    let manifest = manifest().unwrap();
    let check = |text| read(text).unwrap().check(&manifest);
    let measured = b"vestibule settings v1\0A=1\0B=2\0";
    assert_eq!(check("KEY=AQID\nB=2\nA=1").unwrap().measured(), measured);
    assert_eq!(read("A=1\nB=2").unwrap().measured(&manifest).unwrap(), measured);
    assert_eq!(
        check("A=1\nb=2\nLD_PRELOAD=/x").unwrap_err().to_string(),
        "the manifest's `settings` and `secrets` do not declare LD_PRELOAD, b; \
         the settings have no value for B, KEY"
    );
    assert_eq!(check("A=1\nB=2\nKEY=hunter2"), Err(SettingsError::NotCiphertext("KEY".into())));
}

#[test]
fn settings_have_one_encoding() {
    assert_eq!(Supplied::decode(b"A=1=\0B=\0"), Ok(read("B=\nA=1=").unwrap()));
    for bytes in [&b"A=1"[..], b"B=1\0A=1\0", b"A=1\0A=2\0", b"A\0", b"A-B=1\0", b"A=\xff\0"] {
        assert_eq!(Supplied::decode(bytes), Err(SettingsError::Malformed), "{bytes:?}");
    }
}

#[test]
fn a_declaration_that_cannot_work_is_refused() {
    for (body, evidence) in [
        ("settings: [A=1]", "settings[0]: list only a name"),
        ("settings: [A, A]", "settings[1]: this name is declared twice"),
        (&format!("settings: [A]\nsecrets: [A]\n{KMS}"), "secrets[0]: this name is declared twice"),
        ("secrets: [A]", "`kms.keys`"),
        ("metrics: {forward: true, port: 1, path: x}", "metrics.path"),
        ("api: {listen_port: 9}\nmetrics: {forward: true, port: 9}", "must not reach"),
    ] {
        let error = parse(body).unwrap_err().to_string();
        assert!(error.contains(evidence), "{error}");
    }
    let error = parse("metrics: {forward: true}").unwrap().check_supervised().unwrap_err();
    assert!(error.to_string().contains("give the `port`"), "{error}");
}
