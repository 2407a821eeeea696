//! What would stop a program at boot is reported at build time.

use crate::support::{AARCH64, Fixture, X86_64, elf};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

#[test]
fn a_missing_loader_or_library_is_named_until_all_are_there() {
    let fixture = Fixture::new();
    fixture.program("rootfs/app", elf(X86_64, &[LOADER, "liba.so"]));
    fixture.build("-- /app").failed(2, &format!("its loader \"{LOADER}\" is not in the image"));

    // This machine has such a file, and the image does not.
    fixture.symlink("rootfs/lib64", "/usr/lib64");
    fixture.build("-- /app").failed(2, "its loader");
    fixture.program("rootfs/usr/lib64/ld-linux-x86-64.so.2", elf(X86_64, &[]));
    fixture.build("-- /app").failed(2, "its library \"liba.so\"");

    fixture.write("rootfs/opt/liba.so", elf(X86_64, &["libb.so"]));
    fixture.write("rootfs/usr/lib/libb.so", elf(AARCH64, &[]));
    fixture.build("-- /app").failed(2, "its library \"libb.so\"");
    fixture.write("rootfs/opt/libb.so", elf(X86_64, &["liba.so", "ld-linux-x86-64.so.2"]));
    fixture.build("-- /app").passed();
}

#[test]
fn a_dynamic_init_takes_only_what_it_needs_from_the_root_file_system() {
    let fixture = Fixture::new();
    fixture.write("init", elf(X86_64, &[LOADER, "libc.so.6"]));
    fixture.build("-- /app").failed(2, "crt-static");
    fixture.program(&format!("rootfs{LOADER}"), elf(X86_64, &[]));
    fixture.write("rootfs/opt/libc.so.6", elf(X86_64, &[]));
    fixture.build("-- /app").failed(2, "its library \"libc.so.6\"");

    fixture.write("rootfs/lib/x86_64-linux-gnu/libc.so.6", elf(X86_64, &[]));
    fixture.write("rootfs/lib/x86_64-linux-gnu/libother.so", elf(X86_64, &[]));
    let names = fixture.image("-- /app").boot().into_keys().filter(|name| name.contains(".so"));
    assert_eq!(names.collect::<Vec<_>>(), ["lib/x86_64-linux-gnu/libc.so.6", &LOADER[1..]]);
}

#[test]
fn other_programs_that_would_not_start_are_refused() {
    let fixture = Fixture::new();
    fixture.program("rootfs/usr/bin/env", elf(X86_64, &[]));
    for (bytes, cause) in [
        (elf(AARCH64, &[]), "not built for x86_64"),
        (elf(X86_64, &[])[..300].to_vec(), "cut short"),
        (b"\x7fELF".to_vec(), "cut short"),
        (b"#!/bin/sh\n".to_vec(), "its interpreter \"/bin/sh\" is not in the image"),
        (b"#! /usr/bin/env python3\n".to_vec(), "\"python3\" is not on the image's PATH"),
        (b"#!/app\r\n".to_vec(), "CRLF"),
        ("\u{feff}#!/app\n".into(), "byte order mark"),
        (b"#!/tool\n".to_vec(), "never end"),
    ] {
        fixture.program("rootfs/tool", bytes);
        fixture.build("-- /tool").failed(2, cause);
    }

    fixture.program("rootfs/tmp/app", elf(X86_64, &[]));
    fixture.write("rootfs/plain", elf(X86_64, &[]));
    for (program, cause) in [
        ("/missing", "is not in the image"),
        ("app", "not on the image's PATH"),
        ("/tmp/app", "hidden"),
        ("/plain", "not executable"),
        ("/usr", "not executable"),
    ] {
        fixture.build(&format!("-- {program}")).failed(2, cause);
    }
}

#[test]
fn files_of_unknown_kinds_get_a_warning() {
    let fixture = Fixture::new();
    assert_eq!(fixture.build("--quiet -- /app").passed().stderr, "");
    fixture.write("kernel", "text");
    fixture.program("rootfs/app", "text");
    let warnings = fixture.build("--quiet -- /app").passed().stderr;
    assert!(warnings.contains("may not boot") && warnings.contains("may not start"), "{warnings}");
}

#[test]
fn a_real_program_needs_the_loader_that_its_linker_named() {
    let fixture = Fixture::new();
    fixture.program("rootfs/app", std::fs::read("/bin/sh").unwrap());
    let arch = std::env::consts::ARCH;
    fixture.write("kernel", "any processor's");
    fixture.build(&format!("--arch {arch} -- /app")).failed(2, "its loader \"/lib");
}
