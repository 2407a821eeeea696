//! `--supervise`: the image's command runs under the supervisor, and both are checked.

use serde_json::json;

use crate::support::archive::{Tar, oci};
use crate::support::{AARCH64, MANIFEST, Site, X86_64, elf};

const SUPERVISE: &str = "--supervise init -- /app";

#[test]
fn the_supervisor_is_stored_and_starts_the_command() {
    let site = Site::new();
    site.write("supervisor", [elf(X86_64, &[]), b"its own bytes".into()].concat());
    site.symlink("rootfs/sbin", "usr/sbin");
    site.program("rootfs/usr/sbin/server", elf(X86_64, &[]));
    let image =
        site.image("--supervise supervisor --supervisor-option --workers=1 -- server --help");
    assert_eq!(
        image.text("cmd"),
        "/sbin/vestibule-init\n--workers=1\n--\n/usr/sbin/server\n--help\n"
    );
    let stored = &image.app()["rootfs/usr/sbin/vestibule-init"];
    assert_eq!((stored.mode, &stored.body), (0o100_755, &site.read("supervisor")));
}

#[test]
fn the_default_is_the_init_beside_the_builder() {
    let site = Site::new();
    // A process that another test has forked may still hold a file that we wrote ourselves.
    site.shell(&format!("mkdir bin; cp '{}' bin", env!("CARGO_BIN_EXE_vestibule-image")));
    site.write("bin/vestibule-init", site.read("init"));
    let expected = site.build(SUPERVISE).passed().stdout;
    let line = "build --kernel kernel --manifest manifest --rootfs rootfs -o out.eif --supervise";
    assert_eq!(site.shell(&format!("bin/vestibule-image {line} -- /app")), expected);
}

#[test]
fn a_supervisor_or_a_program_that_would_not_start_is_refused() {
    let site = Site::new();
    site.build("--supervise init -- /missing").failed(2, "\"/missing\" is not in the image");
    site.build("--supervise absent -- /app").failed(2, "cannot read absent");
    site.write("out.eif", site.read("init"));
    site.build("--supervise out.eif -- /app").failed(2, "would overwrite");
    for (bytes, cause) in
        [(elf(AARCH64, &[]), "not built for x86_64"), (elf(X86_64, &["/lib/ld.so"]), "crt-static")]
    {
        site.write("supervisor", bytes);
        let run = site.build("--supervise supervisor -- /app");
        run.failed(2, "the supervisor supervisor would not start");
        run.failed(2, cause);
    }
}

#[test]
fn a_ports_key_and_certificate_must_be_where_the_supervisor_looks() {
    let site = Site::new();
    site.write("manifest", MANIFEST.replace("passthrough", "{key_file: k, cert_file: /srv/c}"));
    site.build(SUPERVISE).failed(2, "port 8443 needs \"/etc/enclaver/k\"");
    site.write("rootfs/etc/enclaver/k", "");
    site.build(SUPERVISE).failed(2, "\"/srv/c\"");
    site.write("rootfs/srv/c", "");
    site.build(SUPERVISE).passed();
    site.write("rootfs/etc/enclaver/tls/server/8443/key.pem", "");
    site.build(SUPERVISE).failed(2, "8443/cert.pem");
}

#[test]
fn an_archives_workdir_and_user_are_kept() {
    let site = |directory: &str, user: &str| {
        let layer = Tar::base().file("etc/passwd", "root:x:0:0::/:\nweb:x:101:102::/:\n");
        let layer = layer.file("etc/group", "staff:x:50:\n").done();
        let settings = json!({"Cmd": ["/app"], "WorkingDir": directory, "User": user});
        Site::of_archive(oci(settings, &[layer]))
    };
    for (user, ids) in
        [("web", "101:102"), ("101", "101:102"), ("7", "7:0"), ("web:staff", "101:50")]
    {
        let image = site("/srv", user).image("--supervise init");
        let expected = format!("/sbin/vestibule-init\n--chdir=/srv\n--user={ids}\n--\n/app\n");
        assert_eq!(image.text("cmd"), expected);
        assert!(image.app().contains_key("rootfs/srv"));
    }
    assert_eq!(site("/tmp", "web").build("-q --supervise init").passed().stderr, "");
    site("/", "ghost")
        .build("--supervise init")
        .failed(2, "\"ghost\", which is not in its /etc/passwd");
    site("/tmp/work", "").build("--supervise init").failed(2, "mount would hide it");
}

#[test]
fn a_port_that_says_nothing_of_tls_is_refused_and_enclavers_are_named() {
    let site = Site::new();
    let plain = "version: v1\nname: test\ningress: [listen_port: 80, listen_port: 81]\n";
    site.write("manifest", plain);
    site.build(SUPERVISE).failed(2, "manifest:3: ingress[0]: port 80 says nothing of TLS");
    assert_eq!(site.build("-q -- /app").passed().stderr, "");

    site.write("manifest", format!("{plain}target: a\nsources: {{app: a}}"));
    let warnings = site.build(SUPERVISE).passed().stderr;
    assert!(warnings.contains("port 80 has no TLS") && warnings.contains("port 81"), "{warnings}");
}
