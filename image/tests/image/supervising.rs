//! `--supervise`: the image's command runs under the supervisor, and both are checked.

use serde_json::json;

use crate::support::archive::{Tar, oci};
use crate::support::{AARCH64, Fixture, MANIFEST, X86_64, elf};

const SUPERVISE: &str = "--supervise init -- /app";

#[test]
fn the_supervisor_is_stored_and_starts_the_command() {
    let fixture = Fixture::new();
    fixture.write("supervisor", [elf(X86_64, &[]), b"its own bytes".into()].concat());
    fixture.symlink("rootfs/sbin", "usr/sbin");
    fixture.program("rootfs/usr/sbin/server", elf(X86_64, &[]));
    let image =
        fixture.image("--supervise supervisor --supervisor-option --workers=1 -- server --help");
    assert_eq!(
        image.text("cmd"),
        "/sbin/vestibule-init\n--workers=1\n--\n/usr/sbin/server\n--help\n"
    );
    let stored = &image.app()["rootfs/usr/sbin/vestibule-init"];
    assert_eq!((stored.mode, &stored.body), (0o100_755, &fixture.read("supervisor")));
}

#[test]
fn the_default_is_the_init_beside_the_builder() {
    let fixture = Fixture::new();
    // A process that another test has forked may still hold a file that we wrote ourselves.
    fixture.shell(&format!("mkdir bin; cp '{}' bin", env!("CARGO_BIN_EXE_vestibule-image")));
    fixture.write("bin/vestibule-init", fixture.read("init"));
    let expected = fixture.build(SUPERVISE).passed().stdout;
    let line = "build --kernel kernel --manifest manifest --rootfs rootfs -o out.eif --supervise";
    assert_eq!(fixture.shell(&format!("bin/vestibule-image {line} -- /app")), expected);
}

#[test]
fn a_supervisor_or_a_program_that_would_not_start_is_refused() {
    let fixture = Fixture::new();
    fixture.build("--supervise init -- /missing").failed(2, "\"/missing\" is not in the image");
    fixture.build("--supervise absent -- /app").failed(2, "cannot read absent");
    fixture.write("out.eif", fixture.read("init"));
    fixture.build("--supervise out.eif -- /app").failed(2, "would overwrite");
    for (bytes, cause) in
        [(elf(AARCH64, &[]), "not built for x86_64"), (elf(X86_64, &["/lib/ld.so"]), "crt-static")]
    {
        fixture.write("supervisor", bytes);
        let run = fixture.build("--supervise supervisor -- /app");
        run.failed(2, "the supervisor supervisor would not start");
        run.failed(2, cause);
    }
}

#[test]
fn a_ports_key_and_certificate_must_be_where_the_supervisor_looks() {
    let fixture = Fixture::new();
    fixture.write("manifest", MANIFEST.replace("passthrough", "{key_file: k, cert_file: /srv/c}"));
    fixture.build(SUPERVISE).failed(2, "port 8443 needs \"/etc/enclaver/k\"");
    fixture.write("rootfs/etc/enclaver/k", "");
    fixture.build(SUPERVISE).failed(2, "\"/srv/c\"");
    fixture.write("rootfs/srv/c", "");
    fixture.build(SUPERVISE).passed();
    fixture.write("rootfs/etc/enclaver/tls/server/8443/key.pem", "");
    fixture.build(SUPERVISE).failed(2, "8443/cert.pem");
}

#[test]
fn an_archives_workdir_and_user_are_kept() {
    let fixture = |directory: &str, user: &str| {
        let layer = Tar::base().file("etc/passwd", "root:x:0:0::/:\nweb:x:101:102::/:\n");
        let groups = "staff:x:50:\r\n#old:x:9:web\r\ncerts:x:60:a,web\r\nwebs:x:70:web2\r\n";
        let layer = layer.file("etc/group", groups).done();
        let settings = json!({"Cmd": ["/app"], "WorkingDir": directory, "User": user});
        Fixture::of_archive(oci(settings, &[layer]))
    };
    for (user, ids) in
        [("web", "101:102,60"), ("101", "101:102,60"), ("7", "7:0"), ("web:staff", "101:50")]
    {
        let image = fixture("/srv", user).image("--supervise init");
        let expected = format!("/sbin/vestibule-init\n--chdir=/srv\n--user={ids}\n--\n/app\n");
        assert_eq!(image.text("cmd"), expected);
        assert!(image.app().contains_key("rootfs/srv"));
    }
    assert_eq!(fixture("/tmp", "web").build("-q --supervise init").passed().stderr, "");
    fixture("/", "ghost")
        .build("--supervise init")
        .failed(2, "\"ghost\", which is not in its /etc/passwd");
    assert!(
        fixture("/tmp/work", "").image("--supervise init").app().contains_key("rootfs/tmp/work")
    );
    fixture("/dev/work", "").build("--supervise init").failed(2, "leads through /dev, where");
}

#[test]
fn a_program_that_its_user_could_not_start_is_refused() {
    let build = |closed: &str, mode: u32, user: &str| {
        let files = [
            ("opt/app", b"#!/bin/sh\n".to_vec()),
            ("bin/sh", elf(X86_64, &["/lib/ld.so", "libc.so.6"])),
            ("lib/ld.so", elf(X86_64, &[])),
            ("lib/libc.so.6", elf(X86_64, &[])),
        ];
        let edit = |name: &str, header: &mut tar::Header| {
            header.set_mode(if name == closed { mode } else { 0o755 });
            header.set_uid(0);
            header.set_gid(60);
        };
        let layer = Tar::new().with("opt", b"", |header| {
            header.set_entry_type(tar::EntryType::Directory);
            edit("opt", header);
        });
        let layer = files
            .iter()
            .fold(layer, |layer, (name, body)| layer.with(name, body, |header| edit(name, header)));
        let layer =
            layer.file("etc/passwd", "app:x:101:102::/:\n").file("etc/group", "certs:x:60:app");
        let settings = json!({"Cmd": ["/opt/app"], "User": user});
        Fixture::of_archive(oci(settings, &[layer.done()])).build("--supervise init")
    };
    for (closed, mode, cause) in [
        ("opt/app", 0o700, "the user 101 may not execute \"/opt/app\""),
        ("opt/app", 0o711, "may not read \"/opt/app\""),
        ("opt", 0o744, "may not enter \"/opt\""),
        ("bin/sh", 0o744, "may not execute \"/bin/sh\""),
        ("lib/ld.so", 0o744, "may not execute \"/lib/ld.so\""),
        ("lib/libc.so.6", 0o600, "may not read \"/lib/libc.so.6\""),
    ] {
        build(closed, mode, "app").failed(2, cause);
        build(closed, mode, "root").passed();
        build(closed, 0o750, "app").passed();
        build(closed, 0o750, "app:102").failed(2, "may not");
    }
}

#[test]
fn files_under_run_and_tmp_are_the_programs_and_without_the_supervisor_they_are_named() {
    let fixture = Fixture::new();
    fixture.write("rootfs/run/nginx/pid", "");
    fixture.program("rootfs/tmp/app", elf(X86_64, &[]));
    assert_eq!(fixture.build("-q --supervise init -- /tmp/app").passed().stderr, "");
    let warnings = fixture.build("-q -- /app").passed().stderr;
    assert!(
        warnings.contains("[\"/run/nginx\"]") && warnings.contains("[\"/tmp/app\"]"),
        "{warnings}"
    );
}

#[test]
fn a_port_that_says_nothing_of_tls_is_refused_and_enclavers_are_named() {
    let fixture = Fixture::new();
    let plain = "version: v1\nname: test\ningress: [listen_port: 80, listen_port: 81]\n";
    fixture.write("manifest", plain);
    fixture.build(SUPERVISE).failed(2, "manifest:3: ingress[0]: port 80 says nothing of TLS");
    assert_eq!(fixture.build("-q -- /app").passed().stderr, "");

    fixture.write("manifest", format!("{plain}target: a\nsources: {{app: a}}"));
    let warnings = fixture.build(SUPERVISE).passed().stderr;
    assert!(warnings.contains("port 80 has no TLS") && warnings.contains("port 81"), "{warnings}");
}

#[test]
fn an_option_that_the_supervisor_would_refuse_is_refused() {
    let fixture = Fixture::new();
    let build = |option| fixture.build(&format!("--supervisor-option={option} {SUPERVISE}"));
    for (option, cause) in [
        ("--usr=1000", "'--usr'"),
        ("--user=1000", "two numbers"),
        ("--user=4294967295:0", "two numbers"),
        ("--workers=0", "--workers"),
        ("--write-cap=1", "--write-cap"),
        ("--drain-timeout", "--drain-timeout"),
        ("--help", "only print"),
        ("--", "not an option"),
        ("--simulate=/a", "cannot --simulate"),
        ("--chdir=/srv", "no folder \"/srv\""),
        ("--chdir=/app", "no folder \"/app\""),
        ("--manifest=/a.yaml", "no file \"/a.yaml\""),
    ] {
        build(option).failed(2, cause);
    }
    for option in ["--chdir=/", "--chdir=/etc", "--chdir=/tmp", "--write-cap=512"] {
        build(option).passed();
    }
}
