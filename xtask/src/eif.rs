//! Our images against AWS's own library for the format, in both directions.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;
use test_support::process::output;

use crate::cache::cache;
use crate::cargo::{Built, workspace};
use crate::packages;

const PCRS: [&str; 4] = ["PCR0", "PCR1", "PCR2", "PCR8"];
const CMDLINE: &str = "console=ttyS0 panic=-1";

/// Our image builder and AWS's, and the folder that they work in.
struct Builders<'a> {
    ours: &'a Path,
    oracle: PathBuf,
    dir: &'a Path,
}

pub(crate) fn run() -> Result<()> {
    packages::require(&[("openssl", "openssl"), ("pkg-config", "pkg-config libssl-dev")])?;
    let built = Built::release()?;
    let dir = tempfile::tempdir()?;
    let builders =
        Builders { ours: built.path("vestibule-image")?, oracle: build_oracle()?, dir: dir.path() };
    builders.write_inputs()?;

    let [key, certificate] = make_signer(builders.dir, "secp384r1")?;
    builders.round_trip("unsigned", &[], &[])?;
    let signing = ["--private-key", &key, "--signing-certificate", &certificate];
    builders.round_trip("signed", &signing, &["--sign", &key, &certificate])?;

    // Images that we measure and never write.
    builders.measure_theirs("one ramdisk", &["3"])?;
    builders.measure_theirs("three ramdisks", &["3", "4", "3"])?;
    for curve in ["prime256v1", "secp521r1"] {
        let [key, certificate] = make_signer(builders.dir, curve)?;
        builders.measure_theirs(curve, &["3", "4", "--sign", &key, &certificate])?;
    }
    Ok(())
}

/// Makes a key and its certificate in `dir`, and returns their names.
pub(crate) fn make_signer(dir: &Path, curve: &str) -> Result<[String; 2]> {
    let [key, certificate] = ["key", "crt"].map(|extension| format!("{curve}.{extension}"));
    let script = format!(
        "openssl ecparam -name {curve} -genkey -out {key}
         openssl req -new -x509 -sha384 -subj /CN=lab -key {key} -out {certificate}"
    );
    output(Command::new("sh").args(["-ec", &script]).current_dir(dir))?;
    Ok([key, certificate])
}

fn build_oracle() -> Result<PathBuf> {
    let target = cache()?.join("eif-oracle");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--target-dir"]).arg(&target);
    output(cargo.current_dir(workspace().join("xtask/eif-oracle")).stderr(Stdio::inherit()))?;
    Ok(target.join("debug/eif-oracle"))
}

impl Builders<'_> {
    /// Nothing boots here, so any bytes will do. An odd length shows up a mistake in padding.
    fn write_inputs(&self) -> Result<()> {
        let bytes: Vec<u8> = (0..=250).cycle().take(1_000_003).collect();
        fs::write(self.dir.join("kernel"), &bytes)?;
        fs::write(self.dir.join("init"), &bytes[7..])?;
        fs::create_dir(self.dir.join("rootfs"))?;
        let app = self.dir.join("rootfs/app");
        fs::write(&app, &bytes[13..])?;
        Ok(fs::set_permissions(app, fs::Permissions::from_mode(0o755))?)
    }

    /// AWS reads our image, and then builds its own from the same kernel and ramdisks.
    fn round_trip(&self, name: &str, our_signing: &[&str], their_signing: &[&str]) -> Result<()> {
        let manifest = workspace().join("enclaver.yaml").display().to_string();
        let build = ["build", "--kernel", "kernel", "--init", "init", "--cmdline", CMDLINE];
        let files = ["--rootfs", "rootfs", "--manifest", &manifest, "--output", "ours.eif"];
        let built = self.ours(&[&build, &files[..], our_signing, &["--", "/app"]].concat())?;
        ensure!(built[3].is_null() == our_signing.is_empty(), "{name}: PCR8 is {}", built[3]);
        same(name, &built, &self.ours(&["measure", "ours.eif"])?)?;
        same(name, &built, &self.theirs(&["read", "ours.eif", "--split", "."])?)?;
        println!("{name}: AWS reads our image, and finds the same PCRs");
        same(name, &built, &self.measure_theirs(name, &[&["3", "4"], their_signing].concat())?)
    }

    /// Sections 3 and 4 of the image that was last split are its ramdisks.
    fn measure_theirs(&self, name: &str, args: &[&str]) -> Result<[Value; 4]> {
        let theirs = self.theirs(&[&["write", "theirs.eif", "kernel", CMDLINE], args].concat())?;
        same(name, &self.ours(&["measure", "theirs.eif"])?, &theirs)?;
        println!("{name}: we read AWS's image, and find the same PCRs");
        Ok(theirs)
    }

    fn ours(&self, args: &[&str]) -> Result<[Value; 4]> {
        let json = self.json(Command::new(self.ours).arg("--json").args(args))?;
        Ok(PCRS.map(|pcr| json["Measurements"][pcr].clone()))
    }

    fn theirs(&self, args: &[&str]) -> Result<[Value; 4]> {
        let json = self.json(Command::new(&self.oracle).args(args))?;
        Ok(PCRS.map(|pcr| json[pcr].clone()))
    }

    fn json(&self, command: &mut Command) -> Result<Value> {
        Ok(serde_json::from_str(&output(command.current_dir(self.dir))?)?)
    }
}

fn same(name: &str, ours: &[Value; 4], other: &[Value; 4]) -> Result<()> {
    ensure!(ours[..3].iter().all(Value::is_string), "{name}: PCRs are missing from {ours:?}");
    ensure!(ours == other, "{name}: the PCRs differ:\n{ours:#?}\n{other:#?}");
    Ok(())
}
