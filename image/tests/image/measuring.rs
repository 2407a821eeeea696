//! Measuring, and refusing what is not a whole image.

use vestibule_image::measure;

use crate::support::Fixture;
use crate::support::eif::Eif;

#[test]
fn measure_prints_what_build_printed() {
    let fixture = Fixture::new();
    let built = fixture.build("-- /app").passed().stdout;
    assert_eq!(built.lines().map(|line| &line[..4]).collect::<Vec<_>>(), ["PCR0", "PCR1", "PCR2"]);
    assert_eq!(fixture.run("measure out.eif").passed().stdout, built);
    fixture.run("measure missing.eif").failed(2, "cannot read missing.eif");
}

#[test]
fn any_cut_and_any_changed_byte_is_refused() {
    let fixture = Fixture::new();
    let Eif(whole) = fixture.image("-- /app");
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        for bytes in [&whole[..at], &changed] {
            fixture.write("bad.eif", bytes);
            let outcome = measure(&fixture.path("bad.eif"), &mut |_| {});
            assert!(matches!(&outcome, Err(error) if error.is_corrupt()), "byte {at}: {outcome:?}");
        }
    }
}

#[test]
fn the_cause_is_named_even_when_the_crc_is_right() {
    let fixture = Fixture::new();
    let whole = fixture.image("-- /app");
    let type_of = |section| whole.range(section).start - 11;
    for (at, value, cause) in [
        (0, b'!', "not an enclave image"),
        (5, 9, "version 9"),
        (0x1b, 33, "33 sections"),
        (0x1b, 4, "follow its last section"),
        (0x1c + 8, 1, "puts section 1 at"),
        (0x11c + 4 * 8, 0xff, "truncated"),
        (whole.range(1).start - 1, 0, "by its own account"),
        (type_of(1), 6, "unknown type 6"),
        (type_of(1), 1, "exactly one kernel"),
        (type_of(1), 3, "exactly one command line"),
        (type_of(2), 3, "metadata"),
        (type_of(4), 4, "its signature does not hold"),
    ] {
        let mut image = Eif(whole.0.clone());
        image.0[at] = value;
        image.mend_crc();
        fixture.write("bad.eif", image.0);
        fixture.run("measure bad.eif").failed(1, cause);
    }
    fixture.write("bad.eif", [&whole.0[..whole.0.len() - 1], b"!"].concat());
    fixture.run("measure bad.eif").failed(1, "its CRC is");
}
