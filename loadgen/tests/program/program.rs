//! Runs `vestibule-loadgen` in a folder of its own.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_vestibule-loadgen");

/// Reached only if something hangs or is left behind. Valgrind on a busy machine takes minutes.
const DEADLINE: Duration = Duration::from_secs(900);

/// Runs the program with these space-separated arguments, to its end.
pub(crate) fn run(args: &str) -> Finished {
    run_with(args, &[])
}

/// The same, with more arguments that may have spaces in them.
pub(crate) fn run_with(args: &str, more: &[&str]) -> Finished {
    Running::start(args, more, "tmp").finish()
}

pub(crate) struct Running {
    pub(crate) process: Child,
    pub(crate) temp_dir: PathBuf,
    stderr: BufReader<ChildStderr>,
    folder: TempDir,
}

impl Running {
    /// Starts it in a process group of its own, as a shell would, with `TMPDIR` named as given.
    pub(crate) fn start(args: &str, more: &[&str], temp_dir: &str) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let temp_dir = folder.path().join(temp_dir);
        fs::create_dir(&temp_dir).unwrap();
        // A shell's background jobs ignore SIGINT, and the program would inherit that.
        let mut process = Command::new("env")
            .args(["--default-signal=INT", PROGRAM])
            .args(args.split_whitespace())
            .args(more)
            .current_dir(&folder)
            .env("TMPDIR", &temp_dir)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let stderr = BufReader::new(process.stderr.take().unwrap());
        Self { process, temp_dir, stderr, folder }
    }

    pub(crate) fn wait_for_note(&mut self, text: &str) {
        let mut lines = (&mut self.stderr).lines();
        assert!(lines.any(|line| line.unwrap().contains(text)), "it never said {text:?}");
    }

    /// Waits for the end, and asserts that no process and no temporary file is left.
    ///
    /// Children inherit standard error, so that pipe ends only when all of them are gone.
    pub(crate) fn finish(mut self) -> Finished {
        let (ended, end) = mpsc::channel();
        thread::spawn(move || ended.send(io::read_to_string(self.stderr).unwrap()));
        let stderr = end.recv_timeout(DEADLINE);
        let stderr = stderr.inspect_err(|_| drop(self.process.kill())).expect("a process lives on");
        assert_eq!(fs::read_dir(&self.temp_dir).unwrap().count(), 0, "{stderr}");

        let stdout = io::read_to_string(self.process.stdout.take().unwrap()).unwrap();
        Finished { code: self.process.wait().unwrap().code(), stdout, stderr, folder: self.folder }
    }
}

pub(crate) struct Finished {
    code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    folder: TempDir,
}

impl Finished {
    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts the exit status, and that there is one error message, which mentions `text`.
    #[track_caller]
    pub(crate) fn failed(self, code: i32, text: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        let messages: Vec<_> = self.stderr.split("error: ").skip(1).collect();
        assert!(matches!(messages[..], [only] if only.contains(text)), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn inconclusive(self) -> Self {
        assert_eq!(self.code, Some(3), "{}", self.stderr);
        self
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub(crate) fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.path().join(name)).ok()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.file(name).expect("the file was written")).unwrap()
    }
}

pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}
