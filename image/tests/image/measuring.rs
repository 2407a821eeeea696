//! Measuring, and refusing what is not a whole image.

use vestibule_image::{Error, measure};

use crate::support::Site;
use crate::support::eif::Eif;

#[test]
fn measure_prints_what_build_printed() {
    let site = Site::new();
    let built = site.build("-- /app").passed().stdout;
    assert_eq!(built.lines().map(|line| &line[..4]).collect::<Vec<_>>(), ["PCR0", "PCR1", "PCR2"]);
    assert_eq!(site.run("measure out.eif").passed().stdout, built);
    site.run("measure missing.eif").failed(2, "cannot read missing.eif");
}

#[test]
fn any_cut_and_any_changed_byte_is_refused() {
    let site = Site::new();
    let Eif(whole) = site.image("-- /app");
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        for bytes in [&whole[..at], &changed] {
            site.write("bad.eif", bytes);
            let outcome = measure(&site.path("bad.eif"), &mut |_| {});
            assert!(matches!(outcome, Err(Error::Corrupt { .. })), "byte {at}: {outcome:?}");
        }
    }
}

#[test]
fn the_cause_is_named_even_when_the_crc_is_right() {
    let site = Site::new();
    let whole = site.image("-- /app");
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
        site.write("bad.eif", image.0);
        site.run("measure bad.eif").failed(1, cause);
    }
    site.write("bad.eif", [&whole.0[..whole.0.len() - 1], b"!"].concat());
    site.run("measure bad.eif").failed(1, "its CRC is");
}
