//! The files that the program writes, and failures to write them.

use crate::support::{BUILD, Fixture};

#[test]
fn the_policys_name_drops_only_eif() {
    let fixture = Fixture::new();
    for (image, stem) in [("app-1.0", "app-1.0"), ("app-1.1", "app-1.1"), ("b-1.2.eif", "b-1.2")] {
        fixture
            .run(&format!("{} --rootfs rootfs -- /app", BUILD.replace("out.eif", image)))
            .passed();
        assert!(fixture.path(&format!("{stem}.policy.yaml")).exists(), "{stem}");
    }
}

#[test]
fn the_old_image_stays_if_the_policy_cannot_be_written() {
    let fixture = Fixture::new();
    let old = fixture.image("-- /app");
    fixture.write("folder/file", "");
    fixture.build("--policy folder -- /app new").failed(1, "cannot write folder");
    assert!(fixture.read("out.eif") == old.0);
}

#[test]
fn completions_that_cannot_be_written_are_an_error() {
    let program = env!("CARGO_BIN_EXE_vestibule-image");
    let said =
        Fixture::new().shell(&format!("'{program}' completions bash 2>&1 >/dev/full || echo $?"));
    assert!(said.contains("cannot write the result") && said.ends_with("\n1\n"), "{said}");
}
