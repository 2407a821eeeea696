//! Extended and old tar headers.

use tar::EntryType::{GNULongName, Symlink, XHeader};

use crate::support::Fixture;
use crate::support::archive::Tar;

const XATTR: &str = "SCHILY.xattr.user.a";

/// Members whose attributes look like records, or like the end of them.
pub(crate) fn awkward_attributes() -> Tar {
    let capability = ("SCHILY.xattr.security.capability", "\x01\0\0\x02\n\0\0\0");
    (Tar::base().pax(&[(XATTR, "a\n19 path=etc/passwd\n21 GNU.sparse.size=1\nb")]))
        .file("readme", "text")
        .pax(&[(XATTR, "line\n"), ("path", "whole-name"), ("linkpath", "whole-target")])
        .link(Symlink, "whole", "cut")
        .pax(&[capability, ("uid", "1000660000"), ("gid", "1000660001"), ("size", "4")])
        .with("owned", b"body", |header| header.set_size(0))
        .file("zlast", "")
}

#[test]
fn an_attributes_value_changes_no_name_owner_or_size() {
    let image = Fixture::of_layers([awkward_attributes()]).image("");
    assert_eq!(image.own_names(), ["owned", "readme", "whole-name", "zlast"]);
    assert_eq!(image.text("rootfs/whole-name"), "whole-target");
    assert_eq!(image.text("rootfs/owned"), "body");
    assert_eq!(image.app()["rootfs/owned"].owner, [1_000_660_000, 1_000_660_001]);
}

#[test]
fn malformed_or_ambiguous_extended_headers_are_refused() {
    let raw = |kind, data: &str| {
        Tar::base().with("x", data.as_bytes(), |header| header.set_entry_type(kind))
    };
    let refused = |layer, cause| Fixture::of_layers([layer]).build("").failed(2, cause);
    for data in ["0 a=b\n", "1 a=b\n", "99 a=b\n", "6 a=bc", "6 abc\n", "a=b\n", "8 uid=x\n"] {
        refused(raw(XHeader, data).file("a", ""), "PAX record is malformed");
    }
    let named = || Tar::base().pax(&[("path", "b")]);
    refused(named(), "has no member");
    refused(named().pax(&[("path", "c")]).file("a", ""), "two extended headers");
    refused(raw(GNULongName, "c").pax(&[("path", "b")]).file("a", ""), "two names");
    refused(Tar::base().pax(&[("size", &u64::MAX.to_string())]).file("a", ""), "cut short");
    refused(Tar::base().pax(&[(XATTR, "\n"), ("GNU.sparse.size", "1")]).file("a", ""), "sparse");
}

#[test]
fn an_old_style_entry_that_ends_in_a_slash_is_a_directory() {
    let layer = Tar::base().with("old/", b"", |header| header.as_old_mut().linkflag = [0]);
    let names = Fixture::of_layers([layer.file("old/a", "")]).image("").own_names();
    assert_eq!(names, ["old", "old/a"]);
}
