//! A user's folder, with the programs on the `PATH`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use tempfile::TempDir;
use test_support::process::{Process, output};

use crate::common::TEST_BINARY;

const PROGRAMS: [&str; 5] =
    ["vestibule-attest", "vestibule-image", "vestibule-init", "hello-world", "signer"];

pub(crate) struct Workspace(TempDir);

impl Workspace {
    /// `manifest` is what follows the version and the name.
    pub(crate) fn new(manifest: &str) -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        // Some tests run as another user.
        fs::set_permissions(&workspace.0, Permissions::from_mode(0o777)).unwrap();
        workspace.write("enclaver.yaml", &format!("version: v1\nname: test\n{manifest}"));
        // Stripped, since images hold it, and by another process, since a fork of ours could keep it busy.
        workspace.shell(&format!("mkdir bin; strip -o bin/vestibule-proxy '{TEST_BINARY}'"));
        for program in PROGRAMS {
            fs::hard_link(
                workspace.file("bin/vestibule-proxy"),
                workspace.file("bin").join(program),
            )
            .unwrap();
        }
        workspace
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.file(name), contents).unwrap();
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths(iter::once(self.file("bin")).chain(env::split_paths(&path)));
        let mut command = test_support::process::shell(script);
        command.current_dir(&self.0).env("PATH", path.unwrap()).env("FROM_THE_SHELL", "1");
        command
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        output(&mut self.command(script)).unwrap()
    }

    /// Starts a command line, and waits until it says `ready`.
    pub(crate) fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(&format!("exec {line}"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn expect(&self, script: &str, status: i32, evidence: &str) -> String {
        let output = self.command(script).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.code() == Some(status) && text.contains(evidence),
            "{}: {text}",
            output.status
        );
        text
    }
}
