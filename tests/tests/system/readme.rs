//! The examples of the README and the embedding guide, pasted into crates outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use test_support::namespace;
use test_support::process::{Process, output};

use crate::clients::{attested_get, check_websocket_echo};
use crate::common::{Proxy, blocks, vestibule};
use crate::simulation::Simulation;

/// Builds a crate from a page's TOML, and from its Rust blocks as `files`. Returns the build folder.
pub(crate) fn build(simulation: &Simulation, name: &str, page: &str, files: &[&str]) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let project = simulation.file(name);
    std::os::unix::fs::symlink(workspace, simulation.file("vestibule")).unwrap();
    for (file, code) in files.iter().map(|file| project.join(file)).zip(blocks(page, "rust")) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, code).unwrap();
    }
    let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n");
    fs::write(project.join("Cargo.toml"), package + &blocks(page, "toml").concat()).unwrap();
    fs::copy(workspace.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    // The workspace's build folder and profile, so that most dependencies are already built.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--bins", "--examples"]);
    build.args(["--config", "profile.dev.package.'*'.debug=false"]);
    build.args(["--config", "profile.dev.package.aws-lc-sys.opt-level=2"]);
    output(build.current_dir(&project).env("CARGO_TARGET_DIR", target)).unwrap();
    target.join("debug")
}

#[test]
#[ignore = "builds a crate, which takes a minute and needs the registry"]
fn the_readme_example_serves_attested_tls_with_connect_info_and_a_websocket() {
    let simulation = Simulation::new();
    let readme = include_str!("../../../README.md");
    let built = build(&simulation, "readme-example", readme, &["src/main.rs"]);
    let mut example = Command::new(built.join("readme-example"));
    let _example = Process::spawn(example.env("VESTIBULE_SIMULATE", simulation.dir())).unwrap();
    let mut proxy = vestibule("proxy");
    proxy.args(["--publish", "0:8443", "--admin", "127.0.0.1:0", "--simulate"]);
    let proxy = Proxy::start_ready(proxy.arg(simulation.dir()));
    let reply = attested_get(simulation.dir(), proxy.tls(), "/");
    assert!(reply.contains("\r\n\r\nhello, 127.0.0.1:"), "{reply}");
    check_websocket_echo(simulation.dir(), proxy.tls());
}

#[test]
#[ignore = "builds a crate, and needs the registry, namespaces and Python"]
fn the_embedding_guides_service_works_from_readiness_to_drain() {
    let simulation = Simulation::new();
    let guide = include_str!("../../../docs/guides/embedding.md")
        .replace("/tmp/prices", simulation.dir().to_str().unwrap());
    let built = build(&simulation, "prices", &guide, &["src/main.rs", "examples/client.rs"]);
    let manifest = simulation.file("enclaver.yaml");

    // It has the default features.
    let port = "{listen_port: 1, tls: {self_signed: [a]}, browser_origins: ['https://a']}";
    fs::write(&manifest, format!("version: v1\nname: a\ningress: [{port}]")).unwrap();
    let mut lacking = Command::new(built.join("prices"));
    let refusal = output(lacking.arg(&manifest).env("VESTIBULE_SIMULATE", simulation.dir()));
    assert!(refusal.unwrap_err().to_string().contains("websocket"));

    fs::write(&manifest, blocks(&guide, "yaml")[0]).unwrap();
    fs::write(simulation.file("prices.json"), "tea: 3").unwrap();

    // The guide has fixed ports.
    namespace::enter("").unwrap();
    let mut service = Command::new(built.join("prices"));
    service.arg(&manifest).env("VESTIBULE_SIMULATE", simulation.dir());
    let mut service = Process::spawn(&mut service).unwrap();
    let mut proxy = vestibule("proxy");
    proxy.args(["--admin", "127.0.0.1:0", "--manifest"]).arg(&manifest);
    let proxy = Proxy::start(proxy.arg("--simulate").arg(simulation.dir()));
    proxy.wait_for_log("cannot fetch the price list");
    proxy.wait_until_ready(false);

    let mut upstream = Command::new("python3");
    upstream.args(["-m", "http.server", "9000"]).current_dir(simulation.dir());
    let _upstream = Process::spawn(&mut upstream).unwrap();
    proxy.wait_until_ready(true);
    assert_eq!(output(&mut Command::new(built.join("examples/client"))).unwrap(), "b\"tea: 3\"\n");
    output(vestibule("proxy").args(["drain", "--simulate"]).arg(simulation.dir())).unwrap();
    assert!(service.wait().unwrap().success());
}
