//! A PostgreSQL server at `db.test`.

use anyhow::{Context, Result};
use test_support::process::output;

use super::testbed::{OUTER_CORE, Server, Testbed};

const QUERY: &str = "select sum(n) from generate_series(1, 1000) as n";
pub(super) const ANSWER: &str = "500500\n";

/// The command that asks it [`QUERY`].
pub(super) const PSQL: [&str; 4] = ["psql", "postgresql://test@db.test/postgres", "-XAtc", QUERY];

pub(super) fn start(testbed: &Testbed<'_>) -> Result<Server> {
    let versions = std::fs::read_dir("/usr/lib/postgresql")?.flatten();
    let mut folders = versions.map(|version| version.path().join("bin"));
    let folder = folders.find(|bin| bin.join("initdb").exists()).context("there is no initdb")?;
    // PostgreSQL refuses to run as root, so a user namespace gives it another id.
    let tool = |name: &str| {
        let mut command = testbed.command(OUTER_CORE, "unshare");
        command.args(["--map-user=65534", "--map-group=65534"]).arg(folder.join(name));
        command.args(["-D", "database"]);
        command
    };
    output(tool("initdb").args(["--no-sync", "--username=test", "--auth=trust"]))?;
    testbed.write("database/pg_hba.conf", "host all all all trust\n")?;
    let answers = || output(testbed.command(OUTER_CORE, "env").args(PSQL)).is_ok();
    Server::start(tool("postgres").args(["-h", "db.test", "-k", ""]), answers)
}
