//! A folder with all that a build needs, and ways to look at what comes out.

pub(crate) mod archive;
pub(crate) mod eif;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use eif::Eif;

pub(crate) const MANIFEST: &str =
    "version: v1\nname: test\ningress:\n  - listen_port: 8443\n    tls: passthrough\n";
pub(crate) const X86_64: u8 = 62;
pub(crate) const AARCH64: u8 = 183;
pub(crate) const BUILD: &str = "build --kernel kernel --init init --manifest manifest -o out.eif";

/// Has `kernel`, `init`, `manifest`, and `rootfs/app`.
pub(crate) struct Fixture(TempDir);

impl Fixture {
    pub(crate) fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fixture.write("kernel", [&[0; 0x202][..], b"HdrS, and the rest"].concat());
        fixture.write("init", elf(X86_64, &[]));
        fixture.write("manifest", MANIFEST);
        fixture.program("rootfs/app", elf(X86_64, &[]));
        fixture
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn program(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.write(name, bytes);
        self.chmod(name, 0o755);
    }

    pub(crate) fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    pub(crate) fn symlink(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Runs the program with the arguments in `line`, which spaces separate.
    pub(crate) fn run(&self, line: &str) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vestibule-image"));
        command.args(line.split(' ')).current_dir(&self.0).output().unwrap().into()
    }

    /// Builds `out.eif` from `rootfs`, which may be a directory or an archive.
    pub(crate) fn build(&self, more: &str) -> Run {
        self.run(format!("{BUILD} --rootfs rootfs {more}").trim())
    }

    pub(crate) fn image(&self, more: &str) -> Eif {
        self.build(more).passed();
        Eif(self.read("out.eif"))
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output();
        Run::from(output.unwrap()).passed().stdout
    }
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    #[track_caller]
    pub(crate) fn passed(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn failed(&self, status: i32, cause: &str) {
        assert!(self.stderr.contains(cause), "expected {cause:?} in {self:#?}");
        assert_eq!((self.status, self.stdout.as_str()), (Some(status), ""), "{self:#?}");
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }
}

/// The headers of a program. Of its `needs`, a path is its loader and the rest are libraries.
pub(crate) fn elf(machine: u8, needs: &[&str]) -> Vec<u8> {
    const DYNAMIC_AT: u64 = 256;
    const NAMES_AT: u64 = 512;
    const BASE: u64 = 0x40_0000;
    let mut names = Vec::new();
    let mut dynamic = vec![5, BASE + NAMES_AT];
    let mut segments = vec![[2, DYNAMIC_AT, 0, 0, 256, 0, 0]];
    for name in needs {
        let at = names.len() as u64;
        names.extend(name.bytes().chain([0]));
        match name.starts_with('/') {
            true => segments.push([3, NAMES_AT + at, 0, 0, name.len() as u64 + 1, 0, 0]),
            false => dynamic.extend([1, at]),
        }
    }
    segments.push([1, 0, BASE, 0, NAMES_AT + names.len() as u64, 0, 0]);

    let mut file = b"\x7fELF\x02\x01\x01".to_vec();
    file.resize(64, 0);
    (file[18], file[32], file[56]) = (machine, 64, segments.len().try_into().unwrap());
    file.extend(segments.iter().flatten().flat_map(|field| field.to_le_bytes()));
    file.resize(256, 0);
    file.extend(dynamic.iter().flat_map(|field| field.to_le_bytes()));
    file.resize(512, 0);
    [file, names].concat()
}
