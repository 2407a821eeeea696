//! Building from a directory, and the boot half of an image.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use vestibule_attest::{PcrSet, Policy};

use crate::support::eif::Eif;
use crate::support::{AARCH64, BUILD, Fixture, MANIFEST, X86_64, elf};

#[test]
fn an_image_has_the_layout_that_init_reads() {
    let fixture = Fixture::new();
    fixture.write("b.ko", elf(X86_64, &["second by name"]));
    fixture.write("a.ko", elf(X86_64, &["first by name"]));
    fixture.write("rootfs/data/é.txt", "abc");
    fixture.symlink("rootfs/outside", "/etc/passwd");
    let image = fixture.image("--module b.ko --module a.ko -e A=1=2 -- /app --flag");

    assert_eq!(image.section(0), fixture.read("kernel"));
    assert!(image.section(1).starts_with(b"reboot=k "));
    let boot = image.boot();
    assert_eq!((boot["init"].mode, &boot["init"].body), (0o100_755, &fixture.read("init")));
    assert_eq!(boot["modules_load_order"].body, b"b.ko\na.ko\n");
    assert_eq!(boot["a.ko"].body, fixture.read("a.ko"));
    assert_eq!(image.text("cmd"), "/app\n--flag\n");
    assert!(image.text("env").starts_with("A=1=2\nPATH=/usr/local/sbin:"));
    assert_eq!(image.text("rootfs/etc/enclaver/enclaver.yaml"), MANIFEST);
    assert_eq!(image.text("rootfs/data/é.txt"), "abc");
    assert_eq!(image.text("rootfs/outside"), "/etc/passwd");
    for folder in ["dev", "proc", "run", "sys", "tmp"] {
        assert_eq!(image.app()[&format!("rootfs/{folder}")].mode, 0o40_755);
    }
}

#[test]
fn the_same_inputs_give_the_same_bytes() {
    let first = Fixture::new();
    let second = Fixture::new();
    let names: Vec<_> = (0..50).map(|number| format!("rootfs/{}/{number}", number % 7)).collect();
    names.iter().for_each(|name| first.write(name, "same"));
    names.iter().rev().for_each(|name| second.write(name, "same"));

    // What another umask, time, owner, way of copying and editor would leave.
    for (name, mode) in [("rootfs/app", 0o700), ("rootfs/0/0", 0o600), ("rootfs/1", 0o2770)] {
        second.chmod(name, mode);
    }
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
    File::open(second.path("rootfs/0/7")).unwrap().set_modified(long_ago).unwrap();
    // Only root can do this.
    let _ = std::os::unix::fs::chown(second.path("rootfs/0/7"), Some(1234), Some(1234));
    fs::remove_file(second.path("rootfs/2/2")).unwrap();
    fs::hard_link(second.path("rootfs/2/9"), second.path("rootfs/2/2")).unwrap();
    second.write("manifest", format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")));

    assert!(first.image("-- /app") == second.image("-- /app"));
}

#[test]
fn each_input_moves_pcr0_and_its_own_pcr() {
    let pcrs = |change: &dyn Fn(&Fixture), args: &str| {
        let fixture = Fixture::new();
        fixture.write("m.ko", elf(X86_64, &[]));
        change(&fixture);
        fixture.build(args).passed().stdout.lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let append = |name: &'static str| {
        move |fixture: &Fixture| fixture.write(name, [fixture.read(name), b"#".into()].concat())
    };
    let original = pcrs(&|_| {}, "-- /app");
    let moved = |other: Vec<String>| [0, 1, 2].map(|index| other[index] != original[index]);
    let boot = [true, true, false];
    let app = [true, false, true];

    assert_eq!(moved(pcrs(&append("kernel"), "-- /app")), boot);
    assert_eq!(moved(pcrs(&append("init"), "-- /app")), boot);
    assert_eq!(moved(pcrs(&|_| {}, "--cmdline quiet -- /app")), boot);
    assert_eq!(moved(pcrs(&|_| {}, "--module m.ko -- /app")), boot);
    assert_eq!(moved(pcrs(&append("manifest"), "-- /app")), app);
    assert_eq!(moved(pcrs(&append("rootfs/app"), "-- /app")), app);
    assert_eq!(moved(pcrs(&|_| {}, "-- /app more")), app);
    assert_eq!(moved(pcrs(&|_| {}, "-e A=1 -- /app")), app);
}

#[test]
fn the_verifier_reads_the_policy_and_the_json() {
    let fixture = Fixture::new();
    let printed = fixture.build("-- /app").passed().stdout;
    let pcrs = (0..).zip(printed.lines()).map(|(index, line)| (index, &line["PCRn: ".len()..]));
    let set = pcrs.fold(PcrSet::new(), |set, (index, value)| set.with_hex(index, value).unwrap());
    let expected = Policy::new([set]).unwrap();

    assert_eq!(Policy::from_file(fixture.path("out.policy.yaml")).unwrap(), expected);
    let json = fixture.run("measure out.eif --json").passed().stdout;
    assert_eq!(Policy::parse(&json).unwrap(), expected);
}

#[test]
fn nitro_clis_blobs_serve_for_either_processor() {
    let arm_kernel = [&[0; 0x38][..], b"ARM\x64"].concat();
    for (name, kernel, machine, flags) in
        [("bzImage", Fixture::new().read("kernel"), X86_64, 0), ("Image", arm_kernel, AARCH64, 1)]
    {
        let fixture = Fixture::new();
        let build =
            "build --nitro-cli blobs --rootfs rootfs --manifest manifest -o out.eif -- /app";
        fixture.run(build).failed(2, "no bzImage or Image");
        fixture.write(&format!("blobs/{name}"), &kernel);
        fixture.write("blobs/cmdline", "reboot=k panic=30\r\n");
        for file in ["blobs/init", "blobs/nsm.ko", "rootfs/app"] {
            fixture.program(file, elf(machine, &[]));
        }
        fixture.run(build).passed();

        let image = Eif(fixture.read("out.eif"));
        assert_eq!(image.0[6..8], [0, flags]);
        assert_eq!((image.section(0), image.section(1)), (&kernel[..], &b"reboot=k panic=30"[..]));
        assert_eq!(image.boot()["nsm.ko"].body, elf(machine, &[]));
    }
}

#[test]
fn unusable_inputs_are_named_and_leave_no_file() {
    let fixture = Fixture::new();
    fixture.write("nsm.ko.xz", "packed");
    fixture.write("arm.ko", elf(AARCH64, &[]));
    fixture.write("m.ko", elf(X86_64, &[]));
    let before = fs::read_dir(fixture.path("")).unwrap().count();
    for (args, cause) in [
        ("", "no program"),
        ("-- /app two\nlines", "line break"),
        ("-e NAME -- /app", "NAME=VALUE"),
        ("--arch ARM64 -- /app", "a kernel for x86_64, not aarch64"),
        ("--module nsm.ko.xz -- /app", "unpack"),
        ("--module arm.ko -- /app", "not built for x86_64"),
        ("--module m.ko --module m.ko -- /app", "twice"),
        ("--module missing.ko -- /app", "cannot read missing.ko"),
        (&format!("--cmdline {} -- /app", "x".repeat(2048)), "at most 2047"),
        ("--policy manifest -- /app", "would overwrite"),
        ("--policy out.eif -- /app", "would overwrite"),
        ("--policy rootfs/policy -- /app", "lie inside"),
        ("--policy no/policy -- /app", "cannot write no/policy"),
    ] {
        fixture.build(args).failed(2, cause);
    }
    fixture.run(&format!("{BUILD} --rootfs . -- /rootfs/app")).failed(2, "lie inside");
    assert_eq!(fs::read_dir(fixture.path("")).unwrap().count(), before);
}

#[test]
fn a_file_that_no_ramdisk_holds_is_refused_unread() {
    let fixture = Fixture::new();
    File::create(fixture.path("rootfs/huge")).unwrap().set_len(1 << 32).unwrap();
    fixture.build("-- /app").failed(2, "under 4 GiB");
    fs::remove_file(fixture.path("rootfs/huge")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(fixture.path("rootfs/socket")).unwrap();
    fixture.build("-- /app").failed(2, "socket: it is not a regular file");
}

#[test]
fn a_file_larger_than_the_memory_allowed_is_streamed() {
    let fixture = Fixture::new();
    File::create(fixture.path("rootfs/large")).unwrap().set_len(96 << 20).unwrap();
    let program = env!("CARGO_BIN_EXE_vestibule-image");
    fixture.shell(&format!(
        "ulimit -d 32768
         '{program}' {BUILD} --rootfs rootfs -- /app >built
         '{program}' measure out.eif >measured"
    ));
    assert_eq!(fixture.read("built"), fixture.read("measured"));
}

#[test]
fn a_module_that_no_kernel_would_load_is_refused_with_the_cause() {
    let fixture = Fixture::new();
    for (bytes, cause) in [
        (&b""[..], "m.ko: it is empty"),
        (b"\xfd7zXZ\0", "compressed with xz"),
        (b"text", "not an ELF file"),
        (b"\x7fELF\x02\x01", "cut short"),
    ] {
        fixture.write("m.ko", bytes);
        fixture.build("--module m.ko -- /app").failed(2, cause);
    }
}

#[test]
fn replacing_a_different_manifest_gets_a_warning() {
    let fixture = Fixture::new();
    for (old, warns) in [(MANIFEST.replace('\n', "\r\n"), false), (format!("{MANIFEST}#"), true)] {
        fixture.write("rootfs/etc/enclaver/enclaver.yaml", old);
        let said = fixture.build("-- /app").passed().stderr;
        assert_eq!(said.contains("replaces a different"), warns, "{said}");
    }
}

#[test]
fn a_manifest_that_a_mount_would_hide_is_refused() {
    for target in ["/run/etc", "run/out"] {
        let fixture = Fixture::new();
        fixture.write("rootfs/run/file", "");
        fixture.symlink("rootfs/run/out", "/elsewhere");
        fixture.symlink("rootfs/etc", target);
        fixture.build("-- /app").failed(2, "through /run, where init's mount would hide it");
    }
}
