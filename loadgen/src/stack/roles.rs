//! What this program does when it is started as its own child.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, fmt, io, iter, thread};

use clap::{Args, ValueEnum};

use crate::console;
use crate::error::{Context, Error};

pub(crate) const CHILD_COMMAND: &str = "child";

/// A Unix socket's path has at most 107 bytes. This leaves room for our folder and its sockets.
const MAX_TEMP_DIR_LEN: usize = 64;

#[derive(Debug, Args)]
pub(crate) struct ChildCommand {
    role: Role,
    #[arg(last = true)]
    args: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Role {
    HelloWorld,
    #[value(name = "vestibule-proxy")]
    Proxy,
    /// Makes the temporary folder, and removes it when the parent is gone.
    #[value(name = "folder-keeper")]
    Folder,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl ChildCommand {
    pub(crate) fn run(self) -> ExitCode {
        let program = match self.role {
            Role::HelloWorld => vestibule_hello_world::main,
            Role::Proxy => vestibule_proxy::main,
            Role::Folder => {
                return keep_folder().map_or_else(Error::report, |()| ExitCode::SUCCESS);
            }
        };
        thread::spawn(|| {
            wait_until_orphaned();
            process::exit(0)
        });
        program(iter::once(OsString::from(self.role.to_string())).chain(self.args))
    }
}

fn keep_folder() -> Result<(), Error> {
    let parent = temp_dir();
    let folder = (tempfile::Builder::new().prefix("vestibule-").tempdir_in(&parent))
        .cannot(format_args!("make a folder in {}", parent.display()))?;
    console::result(format_args!("folder {}\nready", folder.path().display()))?;
    wait_until_orphaned();
    folder.close().cannot("remove the temporary folder")
}

/// `TMPDIR`, if sockets fit under it and its name fits on a line.
fn temp_dir() -> PathBuf {
    let fits = |name: &str| name.len() <= MAX_TEMP_DIR_LEN && !name.contains('\n');
    (std::path::absolute(env::temp_dir()).ok())
        .filter(|path| path.to_str().is_some_and(fits))
        .unwrap_or_else(|| "/tmp".into())
}

fn wait_until_orphaned() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}
