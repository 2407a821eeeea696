//! The README's example, pasted into a crate outside the workspace.

use std::path::Path;
use std::process::Command;

use test_support::process::{Process, output};

use crate::clients::{attested_get, check_websocket_echo};
use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

fn block<'a>(readme: &'a str, language: &str) -> &'a str {
    readme.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
#[ignore = "builds a crate, which takes a minute and needs the registry"]
fn the_readme_example_serves_attested_tls_with_connect_info_and_a_websocket() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let readme = std::fs::read_to_string(workspace.join("README.md")).unwrap();
    let simulation = Simulation::new();
    let project = simulation.file("example");
    std::os::unix::fs::symlink(workspace, simulation.file("vestibule")).unwrap();
    std::fs::create_dir_all(project.join("src")).unwrap();
    let package = "[package]\nname = \"readme-example\"\nedition = \"2024\"\n";
    std::fs::write(project.join("Cargo.toml"), [package, block(&readme, "toml")].concat()).unwrap();
    std::fs::write(project.join("src/main.rs"), block(&readme, "rust")).unwrap();
    std::fs::copy(workspace.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    // The workspace's build folder and profile, so that most dependencies are already built.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--config", "profile.dev.package.'*'.debug=false"]);
    build.args(["--config", "profile.dev.package.aws-lc-sys.opt-level=2"]);
    output(build.current_dir(&project).env("CARGO_TARGET_DIR", target)).unwrap();

    let mut example = Command::new(target.join("debug/readme-example"));
    let _example = Process::spawn(example.env("VESTIBULE_SIMULATE", simulation.dir())).unwrap();
    let mut proxy = vestibule("proxy");
    proxy.args(["--publish", "0:8443", "--admin", "127.0.0.1:0", "--simulate"]);
    let proxy = Proxy::start_ready(proxy.arg(simulation.dir()));
    let reply = attested_get(simulation.dir(), proxy.tls(), "/");
    assert!(reply.contains("\r\n\r\nhello, 127.0.0.1:"), "{reply}");
    check_websocket_echo(simulation.dir(), proxy.tls());
}
