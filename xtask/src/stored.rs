//! Opens the files that users stored with each release, with today's programs.
//!
//! Where one is now refused as unsafe, the edit that the error names is made, and must be enough.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use test_support::process::{Process, output};
use vestibule_manifest::Manifest;

use crate::cargo::Built;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A folder that has one folder of files for each release
    releases: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let built = Built::quick()?;
    let mut opened = 0;
    for release in entries(&options.releases.canonicalize()?)? {
        for file in entries(&release)? {
            let trial = Trial { built: &built, file: &file, scratch: tempfile::tempdir()? };
            trial.open().with_context(|| format!("{} does not open", file.display()))?;
            opened += 1;
        }
    }
    ensure!(opened > 0, "{} holds no files", options.releases.display());
    println!("all {opened} stored files open");
    Ok(())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

struct Trial<'a> {
    built: &'a Built,
    file: &'a Path,
    scratch: tempfile::TempDir,
}

impl Trial<'_> {
    fn open(&self) -> Result<()> {
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let (stem, kind) = name.split_once('.').unwrap_or_default();
        let sibling = |kind| self.file.with_file_name(format!("{stem}.{kind}"));
        match (stem, kind) {
            (_, "manifest.yaml") => self.manifest(),
            ("gateway", "yaml") => self.gateway(),
            (_, "json") => self.results(),
            (_, "eif") => self.image(self.file, &sibling("policy.yaml")),
            (_, "cbor") => self.document(self.file, &sibling("policy.yaml")),
            (_, "policy.yaml") if sibling("eif").exists() => self.image(&sibling("eif"), self.file),
            (_, "policy.yaml") => self.document(&sibling("cbor"), self.file),
            _ => bail!("there is no check for this kind of file; add one"),
        }
    }

    fn program(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.built.path(name)?);
        command.current_dir(&self.scratch);
        Ok(command)
    }

    fn manifest(&self) -> Result<()> {
        output(self.program("vestibule-proxy")?.arg("check").arg(self.file))?;

        // The supervisor refuses each port that says nothing of TLS, by its line.
        let mut lines: Vec<_> = fs::read_to_string(self.file)?.lines().map(str::to_owned).collect();
        for _ in Manifest::load(self.file)?.ingress() {
            let manifest = Manifest::parse(&lines.join("\n"), "line")?;
            let Err(refusal) = manifest.check_supervised() else { break };
            let refusal = refusal.to_string();
            ensure!(refusal.contains("`tls: passthrough`"), "no edit is named: {refusal}");
            let line: usize = refusal.split(':').nth(1).unwrap_or_default().parse()?;
            let indent = lines[line - 1].find("listen_port").context("that line has no port")?;
            lines.insert(line, format!("{:indent$}tls: passthrough", ""));
        }
        Ok(Manifest::parse(&lines.join("\n"), "the edited manifest")?.check_supervised()?)
    }

    fn gateway(&self) -> Result<()> {
        fs::write(self.scratch.path().join("instance-id"), "i-0123456789abcdef0")?;
        let mut proxy = self.program("vestibule-proxy")?;
        proxy.args(["--simulate", ".", "--publish", "0:8443", "--gateway"]).arg(self.file);
        Process::start(&mut proxy).map(drop)
    }

    /// The page must have the date, each figure of each table, and each chart that the file has.
    fn results(&self) -> Result<()> {
        output(self.program("vestibule-loadgen")?.args(["report", "--html=page"]).arg(self.file))?;
        let page = fs::read_to_string(self.scratch.path().join("page"))?;
        let stored: Value = serde_json::from_slice(&fs::read(self.file)?)?;
        let mut texts = vec![&stored["environment"]["date"]];
        collect_cells(&stored, &mut texts);
        ensure!(texts.len() > 1, "it has no tables");
        let blocks = stored["report"]["blocks"].as_array().into_iter().flatten();
        let titles: Vec<_> = blocks.filter_map(|block| block["chart"].get("title")).collect();
        ensure!(page.matches("<svg").count() == titles.len(), "the page lacks a chart");
        texts.extend(titles);
        for text in texts {
            let text = text.as_str().context("a cell is not text")?;
            let is_plain = !text.contains(['<', '>', '&', '\'', '"']);
            ensure!(!is_plain || page.contains(text), "the page lacks {text:?}");
        }
        Ok(())
    }

    /// The image must still have the PCRs that its policy pins.
    fn image(&self, image: &Path, policy: &Path) -> Result<()> {
        let measured =
            output(self.program("vestibule-image")?.args(["measure", "--json"]).arg(image))?;
        let measured = vestibule_attest::Policy::parse(&measured)?;
        ensure!(vestibule_attest::Policy::from_file(policy)? == measured, "the PCRs differ");
        Ok(())
    }

    fn document(&self, document: &Path, policy: &Path) -> Result<()> {
        let mut verify = self.program("vestibule-attest")?;
        verify.args(["verify", "--archived", "--policy"]).arg(policy).arg(document);
        let first = verify.output()?;
        if !first.status.success() {
            let refusal = String::from_utf8_lossy(&first.stderr);
            ensure!(refusal.contains("add --allow-simulated"), "no edit is named: {refusal}");
            output(verify.arg("--allow-simulated"))?;
        }
        Ok(())
    }
}

fn collect_cells<'a>(value: &'a Value, cells: &mut Vec<&'a Value>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_cells(item, cells)),
        Value::Object(fields) => {
            let rows = fields.get("rows").and_then(Value::as_array).into_iter().flatten();
            cells.extend(rows.filter_map(Value::as_array).flatten());
            fields.values().for_each(|field| collect_cells(field, cells));
        }
        _ => {}
    }
}
