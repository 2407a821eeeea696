//! Building from OCI and `docker save` archives.

use serde_json::json;
use tar::EntryType::{self, Link, Symlink};

use crate::support::Fixture;
use crate::support::archive::{Tar, config, docker_save, gzip, oci};

#[test]
fn every_form_of_one_image_gives_the_same_bytes() {
    let extra = || Tar::new().file("extra", "x").done();
    let layers = [Tar::base().done(), extra(), Tar::new().file(".wh.extra", "").done(), extra()];
    let settings = || json!({ "Cmd": ["/app"], "Entrypoint": null });
    let expected = Fixture::of_archive(oci(settings(), &layers)).image("");
    assert_eq!(expected.own_names(), ["extra"]);
    for archive in [docker_save(settings(), &layers), gzip(&docker_save(settings(), &layers))] {
        assert!(Fixture::of_archive(archive).image("") == expected);
    }
}

#[test]
fn entrypoint_is_joined_with_cmd_and_found_on_the_images_path() {
    let settings = json!({
        "Entrypoint": ["tool", "--first"], "Cmd": ["second word"],
        "Env": ["A=1", "PATH=/opt/bin", "AB=2"], "WorkingDir": "/srv", "User": "nobody",
    });
    let layer = Tar::base().link(Symlink, "opt/bin/tool", "../../app").done();
    let fixture = Fixture::of_archive(oci(settings, &[layer]));
    let image = fixture.image("-e A=3");
    assert_eq!(image.text("cmd"), "/opt/bin/tool\n--first\nsecond word\n");
    assert_eq!(image.text("env"), "A=3\nAB=2\nPATH=/opt/bin\n");
    assert_eq!(fixture.image("-- /app").text("cmd"), "/app\n");
    let warnings = fixture.build("--quiet").stderr;
    assert!(warnings.contains("WORKDIR \"/srv\"") && warnings.contains("USER \"nobody\""));
}

#[test]
fn whiteouts_act_on_lower_layers_wherever_they_stand() {
    let lower = ["gone/deep/file", "gone.too", "opaque/old", "again"];
    let lower = lower.iter().fold(Tar::base(), |tar, name| tar.file(name, "old"));
    let upper = Tar::new().file("opaque/new", "").file("opaque/.wh..wh..opq", "");
    let upper = upper.file("./.wh.gone", "").file("again", "new").file(".wh.again", "");
    let image = Fixture::of_layers([lower, upper]).image("");
    assert_eq!(image.own_names(), ["again", "gone.too", "opaque", "opaque/new"]);
    assert_eq!(image.text("rootfs/again"), "new");
}

#[test]
fn an_opaque_directory_over_a_link_leaves_the_links_target_alone() {
    let lower = Tar::base().file("real/kept", "").link(Symlink, "alias", "real");
    let upper = Tar::new().dir("alias/").file("alias/.wh..wh..opq", "");
    let names = Fixture::of_layers([lower, upper]).image("").own_names();
    assert_eq!(names, ["alias", "real", "real/kept"]);
}

#[test]
fn directories_merge_and_all_else_replaces() {
    let lower = Tar::base().file("merged/a", "").file("to-file/a", "").file("to-dir", "");
    let upper = Tar::new().dir("merged").file("to-file", "").dir("to-dir").file("to-dir/b", "");
    let names = Fixture::of_layers([lower, upper]).image("").own_names();
    assert_eq!(names, ["merged", "merged/a", "to-dir", "to-dir/b", "to-file"]);
}

#[test]
fn hard_links_share_a_file_until_one_name_is_replaced() {
    let lower = Tar::base().file("a", "old").link(Link, "b", "a").link(Link, "c", "./a");
    let files = Fixture::of_layers([lower, Tar::new().file("a", "new")]).image("").app();
    let [a, b, c] = ["a", "b", "c"].map(|name| &files[&format!("rootfs/{name}")]);
    assert_eq!((a.links, &a.body[..]), (1, &b"new"[..]));
    assert_eq!((b.inode, b.links, b.body.len()), (c.inode, 2, 0));
    assert_eq!(c.body, b"old");
}

#[test]
fn modes_owners_and_devices_are_kept() {
    let layer = Tar::base().with("su", b"", |header| {
        header.set_mode(0o4750);
        header.set_uid(70_000);
        header.set_gid(5);
        header.set_mtime(1_700_000_000);
    });
    let layer = layer.with("null", b"", |header| {
        header.set_entry_type(EntryType::Char);
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
    });
    let files = Fixture::of_layers([layer]).image("").app();
    assert_eq!((files["rootfs/su"].mode, files["rootfs/su"].owner), (0o104_750, [70_000, 5]));
    assert_eq!((files["rootfs/null"].mode, files["rootfs/null"].device), (0o20_755, [1, 3]));
}

#[test]
fn links_and_absolute_names_lead_nowhere_but_into_the_image() {
    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().to_str().unwrap();
    let layer = Tar::base().link(Symlink, "up", "../../..").link(Symlink, "host", target);
    let layer = layer.file("up/cmd", "/evil").file("/init", "evil").file("host/file", "");
    let image = Fixture::of_layers([layer.link(Symlink, "etc", "/../..")]).image("");

    let top: Vec<_> = image.app().into_keys().filter(|name| !name.starts_with("rootfs/")).collect();
    assert_eq!(top, ["cmd", "env", "rootfs"]);
    assert_eq!((image.text("cmd"), image.text("rootfs/cmd")), ("/app\n".into(), "/evil".into()));
    assert!(image.app().contains_key("rootfs/enclaver/enclaver.yaml"));
    assert!(image.app().contains_key(&format!("rootfs{target}/file")));
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn entries_that_cannot_be_placed_are_refused_by_name() {
    let long_name = |header: &mut tar::Header| header.set_entry_type(EntryType::GNULongName);
    for (layer, cause) in [
        (Tar::base().file("../init", ""), "\"../init\" into the image: a name with `..`"),
        (Tar::base().file("a/../../init", ""), "a name with `..`"),
        (Tar::base().file("a/.wh...", ""), "a name with `..`"),
        (Tar::base().link(Link, "a", "../kernel"), "a name with `..`"),
        (Tar::base().link(Link, "a", "/etc/passwd"), "hard link to \"/etc/passwd\""),
        (Tar::base().link(Symlink, "a", "a").file("a/b", ""), "loop"),
        (Tar::base().file("app/b", ""), "\"app\" is not a directory"),
        (Tar::base().link(Symlink, ".", "/"), "\"/\" is not a directory"),
        (Tar::base().link(Symlink, "\x1b[2J", ""), "\"\\u{1b}[2J\" into the image"),
        (Tar::base().with("long", &[b'a'; 2 << 20], long_name).file("a", ""), "over 1 MiB"),
    ] {
        Fixture::of_layers([layer]).build("").failed(2, cause);
    }
}

#[test]
fn the_kernels_processor_picks_the_image_from_a_nested_index() {
    let layers = [Tar::base().done()];
    let mut arm = config(json!({ "Cmd": ["/app", "arm"] }), &layers);
    arm["architecture"] = "arm64".into();
    let absent = json!({ "digest": "sha256:00", "platform": { "os": "unknown", "architecture": "unknown" } });
    let mut inner = vec![absent];
    let mut outer = Vec::new();
    let tar = Tar::new().oci_image(&mut inner, &arm, &layers);
    let tar =
        tar.oci_image(&mut inner, &config(json!({ "Cmd": ["/app", "x86"] }), &layers), &layers);
    let tar = tar.blob(&mut outer, json!({ "manifests": inner }).to_string());
    let tagged_twice = [outer[0].clone(), outer[0].clone()];
    assert_eq!(Fixture::of_archive(tar.index(&tagged_twice)).image("").text("cmd"), "/app\nx86\n");
}

#[test]
fn unusable_archives_are_refused_with_the_cause() {
    let layers = [Tar::base().file("marker", "some-content").done()];
    let whole = docker_save(json!({ "Cmd": ["/app", "some-argument"] }), &layers);
    let changed = |text: &str| {
        let mut archive = whole.clone();
        archive[whole.windows(text.len()).position(|part| part == text.as_bytes()).unwrap()] ^= 1;
        archive
    };
    let mut two = Vec::new();
    let tar = Tar::new().oci_image(&mut two, &config(json!({}), &layers), &layers);
    let tar = tar.oci_image(&mut two, &config(json!(null), &layers), &layers);
    for (archive, cause) in [
        (changed("some-content"), "\"0/layer.tar\" is damaged"),
        (changed("some-argument"), ".json\" is damaged"),
        (whole[..2000].to_vec(), "cut short"),
        (gzip(&whole)[..200].to_vec(), "cannot be decompressed"),
        (vec![b'x'; 5000], "not a whole tar"),
        (layers[0].clone(), "not an OCI or `docker save` archive"),
        (Tar::new().file("index.json", "{").done(), "\"index.json\" is malformed"),
        (Tar::new().index(&[json!({ "digest": "sha256:../../../manifest" })]), "is missing"),
        (Tar::new().file("index.json", "7").done(), "expected an object"),
        (Tar::new().file("manifest.json", "[7]").done(), "expected an object"),
        (Tar::new().index(&[]), "holds 0 images for Linux on x86_64"),
        (tar.index(&two), "holds 2 images"),
        (docker_save(json!({}), &vec![Tar::new().done(); 257]), "256 layers"),
    ] {
        Fixture::of_archive(archive).build("").failed(2, cause);
    }
}

#[test]
fn a_whiteout_follows_a_linked_folder_and_spares_its_own_layer() {
    let lower =
        || Tar::base().file("usr/secret", "").file("usr/kept", "").link(Symlink, "lib", "usr");
    let names = |upper| Fixture::of_layers([lower(), upper]).image("").own_names();
    assert_eq!(names(Tar::new().file("lib/.wh.secret", "")), ["lib", "usr", "usr/kept"]);
    let opaque = Tar::new().file("lib/new/a", "").file("lib/.wh..wh..opq", "");
    assert_eq!(names(opaque), ["lib", "usr", "usr/new", "usr/new/a"]);
}

#[test]
fn an_entrypoint_of_one_empty_word_is_none() {
    let archive = oci(json!({ "Entrypoint": [""], "Cmd": ["/app"] }), &[Tar::base().done()]);
    assert_eq!(Fixture::of_archive(archive).image("").text("cmd"), "/app\n");
}

#[test]
fn an_index_with_null_for_manifests_gives_way_to_manifest_json() {
    let layers = [Tar::base().done()];
    let tar = Tar::new().file("config", config(json!({}), &layers).to_string());
    let tar = tar.file("layer", &layers[0]).file("index.json", r#"{"manifests":null}"#);
    let tar = tar.file("manifest.json", r#"[{"Config":"config","Layers":["layer"]}]"#);
    Fixture::of_archive(tar.done()).build("-- /app").passed();
}

#[test]
fn referrers_are_not_counted_as_images() {
    let layers = [Tar::base().done()];
    let mut list = Vec::new();
    let mut empty = Vec::new();
    let mut tar = Tar::new().oci_image(&mut list, &config(json!({}), &layers), &layers);
    list[0]["artifactType"] = "application/vnd.oci.image.config.v1+json".into();
    tar = tar.blob(&mut empty, "{}");
    let absent = json!({ "digest": "sha256:00" });
    for referrer in [
        json!({ "config": absent, "artifactType": "application/spdx+json" }),
        json!({ "config": absent, "subject": list[0] }),
        json!({ "config": empty[0] }),
    ] {
        tar = tar.blob(&mut list, referrer.to_string());
    }
    list.push(json!({ "digest": "sha256:00", "artifactType": "application/spdx+json" }));
    Fixture::of_archive(tar.index(&list)).build("-- /app").passed();
}

#[test]
fn a_variant_that_is_listed_and_not_stored_is_passed_over() {
    let platform = json!({ "os": "linux", "architecture": "amd64", "variant": "v2" });
    let mut list = vec![json!({ "digest": "sha256:00", "platform": platform })];
    Fixture::of_archive(Tar::new().index(&list)).build("-- /app").failed(2, "is missing");
    let layers = [Tar::base().done()];
    let tar = Tar::new().oci_image(&mut list, &config(json!({}), &layers), &layers);
    list[1]["platform"] = json!({ "os": "linux", "architecture": "amd64" });
    Fixture::of_archive(tar.index(&list)).build("-- /app").passed();
}
