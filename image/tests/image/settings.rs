//! `policy`, which pins an image's settings.

use vestibule_attest::{Policy, settings_pcr};

use crate::support::{Fixture, MANIFEST};

#[test]
fn a_policy_pins_the_image_and_the_settings_and_needs_no_secret() {
    let fixture = Fixture::new();
    fixture.build("-- /app").passed();
    assert_eq!(
        fixture.run("policy out.eif").passed().stdout.as_bytes(),
        fixture.read("out.policy.yaml")
    );

    let kms = "kms: {keys: ['arn:aws:kms:eu-west-1:111122223333:key/1']}\n\
               egress: {allow: ['kms.*.amazonaws.com', 169.254.169.254]}";
    fixture.write("manifest", format!("{MANIFEST}settings: [B, A]\nsecrets: [KEY]\n{kms}"));
    let progress = fixture.build("-- /app").passed().stderr;
    assert!(
        progress.contains("at least 64 MiB") && progress.contains("--settings FILE"),
        "{progress}"
    );
    let image_alone = String::from_utf8(fixture.read("out.policy.yaml")).unwrap();
    let pcr16 = hex::encode(settings_pcr(b"vestibule settings v1\0A=1\0B=2\0"));
    let expected = Policy::parse(&format!("{image_alone}    PCR16: {pcr16}")).unwrap();
    for (text, flags) in [("A=1\nB=2", ""), ("export B='2'\r\nKEY=AQID\r\nA=1", " --json")] {
        fixture.write("env", text);
        let printed = fixture.run(&format!("policy out.eif --settings env{flags}")).passed().stdout;
        assert_eq!(Policy::parse(&printed).unwrap(), expected);
    }

    fixture.run("policy out.eif").failed(2, "no value for B, A: give --settings");
    fixture.write("env", "A=1\nB=2\nC=3");
    fixture.run("policy out.eif --settings env").failed(2, "do not declare C");
}
