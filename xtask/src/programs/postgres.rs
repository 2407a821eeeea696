//! A PostgreSQL server at `db.test`.

use std::process::Command;

use anyhow::{Context, Result};
use test_support::process::{Process, output};

use super::stage::{OUTER_CORE, Server, Stage};

const QUERY: &str = "select sum(n) from generate_series(1, 1000) as n";
pub(super) const ANSWER: &str = "500500\n";

/// The command that asks it [`QUERY`].
pub(super) const PSQL: [&str; 4] = ["psql", "postgresql://test@db.test/postgres", "-XAtc", QUERY];

pub(super) fn start(stage: &Stage<'_>) -> Result<Server> {
    let versions = std::fs::read_dir("/usr/lib/postgresql")?.flatten();
    let mut folders = versions.map(|version| version.path().join("bin"));
    let folder = folders.find(|bin| bin.join("initdb").exists()).context("there is no initdb")?;
    // It refuses to run as root, so in a user namespace it goes by another number.
    let tool = |name: &str| -> Command {
        let mut command = stage.command(OUTER_CORE, "unshare");
        command.args(["--map-user=65534", "--map-group=65534"]).arg(folder.join(name));
        command.args(["-D", "database"]);
        command
    };
    output(tool("initdb").args(["--no-sync", "--username=test", "--auth=trust"]))?;
    stage.write("database/pg_hba.conf", "host all all all trust\n")?;
    let mut server = Server(Process::spawn(tool("postgres").args(["-h", "db.test", "-k", ""]))?);
    server.wait_until(|| output(stage.command(OUTER_CORE, "env").args(PSQL)).is_ok())?;
    Ok(server)
}
