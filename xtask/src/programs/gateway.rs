//! Three enclaves with one manifest that allows everything, and a gateway that tells them apart.

use anyhow::{Result, ensure};
use test_support::process::wait_for;

use super::testbed::{EGRESS, OUTER_CORE, Server, Testbed};
use super::{nginx, postgres};

/// `stranger` is not listed.
const GATEWAY: &str = "programs:
  - {name: downloader, policy: downloader.yaml, egress: {allow: ['files.test:80']}}
  - {name: reporter, policy: reporter.yaml, egress: {allow: ['db.test:5432']}}
";

/// Each enclave's name, its CID, and what it should reach.
const ENCLAVES: [(&str, &str, &str); 3] =
    [("downloader", "16", "nginx"), ("reporter", "17", "PostgreSQL"), ("stranger", "18", "")];

/// Each enclave's program. The enclave's name is an argument, and so is measured.
const SCRIPT: &str = r#"echo >"$0.started"
until test -e go; do sleep 0.02; done
echo $(curl -fso /dev/null files.test && echo nginx; "$@" >/dev/null && echo PostgreSQL) >"$0.reached""#;

pub(super) fn run(testbed: &Testbed<'_>) -> Result<()> {
    let _servers = (nginx::native(testbed, OUTER_CORE)?, postgres::start(testbed)?);
    testbed.set_manifest(EGRESS)?;
    let mut enclaves = Vec::new();
    let mut options = vec!["--gateway", "gateway.yaml"];
    for (name, cid, _) in ENCLAVES {
        let mut command = testbed.supervisor()?;
        command.args(["--cid", cid, "--", "env", "-i", "sh", "-c", SCRIPT, name]);
        let has_started = || testbed.file(&format!("{name}.started")).exists();
        enclaves.push(Server::start(command.args(postgres::PSQL), has_started)?);
        std::fs::copy(testbed.file("policy.yaml"), testbed.file(&format!("{name}.yaml")))?;
        options.extend(["--cid", cid]);
    }
    testbed.write("gateway.yaml", GATEWAY)?;
    let proxy = testbed.proxy(&options)?;
    testbed.write("go", "")?;

    for ((name, _, expected), mut enclave) in ENCLAVES.into_iter().zip(enclaves) {
        enclave.0.wait()?;
        let reached = std::fs::read_to_string(testbed.file(&format!("{name}.reached")))?;
        ensure!(reached.trim() == expected, "{name} reached {reached:?}:\n{}", proxy.log());
        println!("gateway: {name} reached [{expected}] of [nginx, PostgreSQL]");
    }
    for (program, destination) in
        [("downloader", "db.test"), ("reporter", "files.test"), ("(unlisted)", "db.test")]
    {
        let words = ["egress denied", program, destination];
        let is_it = |line: &str| words.iter().all(|word| line.contains(word));
        wait_for("the refusal to be logged", || proxy.log().lines().any(is_it).then_some(()))?;
    }
    Ok(())
}
