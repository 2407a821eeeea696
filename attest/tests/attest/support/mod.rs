pub(crate) mod forge;
pub(crate) mod servers;

use std::fmt::{Debug, Display};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use vestibule_attest::Refusal;

/// Asserts that the message names each of `parts`.
#[track_caller]
pub(crate) fn assert_says(message: impl Display, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

/// Asserts a refusal under `rule`, whose message names each piece of `evidence`.
#[track_caller]
pub(crate) fn assert_refused(outcome: Result<impl Debug, Refusal>, rule: &str, evidence: &[&str]) {
    let refusal = outcome.unwrap_err();
    assert_eq!(refusal.rule(), rule, "{refusal}");
    assert_says(refusal, evidence);
}

/// A file in the folder of AWS-signed documents, which the repository does not hold.
pub(crate) fn outside_data(name: &str) -> PathBuf {
    let folder = std::env::var_os("VESTIBULE_TEST_DATA").expect("VESTIBULE_TEST_DATA is set");
    let folder = PathBuf::from(folder);
    let places = [".", "attestation", ".."].map(|place| folder.join(place).join(name));
    let found = places.into_iter().find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not in {}", folder.display()))
}

/// One run of the `vestibule-attest` program.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    pub(crate) fn new(args: &[&str], stdin: &[u8]) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_vestibule-attest"))
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The program may rightly stop before it has read everything.
        drop(child.stdin.take().unwrap().write_all(stdin));
        let output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn succeeds(&self, stdout: &[&str]) {
        assert_eq!(self.status, 0, "{self:?}");
        assert_says(&self.stdout, stdout);
    }

    #[track_caller]
    pub(crate) fn fails(&self, status: i32, stderr: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        assert_says(&self.stderr, stderr);
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
