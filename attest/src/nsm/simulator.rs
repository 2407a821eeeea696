use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use aws_lc_rs::rand::{self, SystemRandom};
use tempfile::NamedTempFile;
use vestibule_manifest::file;

use super::authority::{Authority, Credentials};
use super::measured::Pcr;
use super::{Error, Measured, Request};
use crate::format::cbor;
use crate::format::cose::{self, Envelope};
use crate::{SETTINGS_PCR, Sha256, Timestamp, extended_pcr};

/// What the device is reported to take for a document.
const PACE: Duration = Duration::from_micros(1100);
/// The most of a late wake-up that the next call makes up for. It covers the kernel's timer slack,
/// but not a busy machine, which would delay the real device's caller too.
const MAX_CATCH_UP: Duration = Duration::from_micros(200);

#[derive(Debug)]
pub(super) struct Simulator {
    authority: Authority,
    credentials: Credentials,
    module_id: String,
    /// Those that are locked.
    pcrs: BTreeMap<u8, Pcr>,
    dir: PathBuf,
    overslept: Duration,
}

impl Simulator {
    pub(super) fn start(dir: &Path, measured: &Measured, device: &Path) -> Result<Self, Error> {
        if device.exists() {
            return Err(Error::DeviceExists);
        }
        let now = SystemTime::now();
        fs::create_dir_all(dir).map_err(Error::file("create", dir))?;
        let authority = shared_authority(dir, now)?;

        // Enclaves that share a directory are on one instance.
        let instance = format!("i-{:.17}", Sha256::of(authority.root_pem.as_bytes()).to_string());
        let mut enclave = [0; 8];
        rand::fill(&mut enclave).map_err(Error::simulator_failed)?;
        let module_id = format!("{instance}-enc{}", hex::encode(enclave));
        let mut pcrs = [[0; 48]; 16];
        pcrs[..3].copy_from_slice(&measured.pcrs());
        pcrs[3] = extended_pcr(Measured::ROLE.as_bytes());
        pcrs[4] = extended_pcr(instance.as_bytes());
        for &(index, value) in &measured.replaced {
            let missing = || Error::simulator_failed(format_args!("it has no PCR{index}"));
            *pcrs.get_mut(usize::from(index)).ok_or_else(missing)? = value;
        }

        publish(dir, "instance-id", &format!("{instance}\n"))?;
        publish(dir, "root.pem", &authority.root_pem)?;
        let simulator = Self {
            credentials: authority.issue(&module_id, now)?,
            authority,
            module_id,
            pcrs: (0..).zip(pcrs).collect(),
            dir: dir.to_owned(),
            overslept: Duration::ZERO,
        };
        simulator.publish_policy()?;
        Ok(simulator)
    }

    pub(super) fn extend_and_lock(&mut self, index: u8, data: &[u8]) -> Result<(), Error> {
        if self.pcrs.contains_key(&index) {
            return Err(Error::PcrInUse(index));
        }
        self.pcrs.insert(index, extended_pcr(data));
        self.publish_policy()
    }

    fn publish_policy(&self) -> Result<(), Error> {
        let pinned = self.pcrs.iter().filter(|&(&index, _)| index < 3 || index == SETTINGS_PCR);
        publish(&self.dir, "policy.yaml", &policy_text(&self.authority.root_pem, pinned))
    }

    pub(super) fn attest(&mut self, request: &Request) -> Result<Vec<u8>, Error> {
        // Sleeps run long, and spinning would take a core that the real device leaves free.
        // So each call is shortened by the last one's excess, which makes the mean exact.
        let done = Instant::now() + PACE - self.overslept;
        let document = self.sign(request, SystemTime::now())?;
        thread::sleep(done.saturating_duration_since(Instant::now()));
        self.overslept = done.elapsed().min(MAX_CATCH_UP);
        Ok(document)
    }

    fn sign(&mut self, request: &Request, now: SystemTime) -> Result<Vec<u8>, Error> {
        if self.credentials.need_renewal(now) {
            self.credentials = self.authority.issue(&self.module_id, now)?;
        }
        let payload = self.payload(request, now.into());
        let signature = (self.credentials.key)
            .sign(&SystemRandom::new(), &cose::signed_bytes(&payload))
            .map_err(Error::simulator_failed)?;
        Ok(Envelope { payload: &payload, signature: signature.as_ref() }.encode())
    }

    /// The device's own layout: an indefinite map, in this order, with nulls for unset fields.
    fn payload(&self, request: &Request, now: Timestamp) -> Vec<u8> {
        let Credentials { cabundle, leaf, .. } = &self.credentials;
        cbor::encode(|out| {
            out.begin_map()?;
            out.str("module_id")?.str(&self.module_id)?;
            out.str("digest")?.str("SHA384")?;
            out.str("timestamp")?.u64(now.unix_millis())?;
            out.str("pcrs")?.map(self.pcrs.len() as u64)?;
            for (&index, pcr) in &self.pcrs {
                out.u8(index)?.bytes(pcr)?;
            }
            out.str("certificate")?.bytes(leaf)?;
            out.str("cabundle")?.array(cabundle.len() as u64)?;
            for certificate in cabundle {
                out.bytes(certificate)?;
            }
            for (name, value) in request.fields() {
                match value {
                    Some(bytes) => out.str(name)?.bytes(bytes)?,
                    None => out.str(name)?.null()?,
                };
            }
            out.end()?.ok()
        })
    }
}

/// Loads the directory's root, making it first if there is none.
fn shared_authority(dir: &Path, now: SystemTime) -> Result<Authority, Error> {
    let path = dir.join("root.key");
    if !path.exists() {
        // The key and its certificate are one file that appears whole. Of several simulators that
        // start at once, one wins, and all read the winner's.
        let text = Authority::generate(now)?;
        match staged(dir, &text, 0o600).and_then(|file| Ok(file.persist_noclobber(&path)?)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(Error::file("write", &path)(error));
            }
            _ => {}
        }
    }
    let damaged = || io::Error::other("it is damaged; delete it to make a new root");
    file::read_text(&path, file::SMALL)
        .and_then(|text| Authority::load(&text).ok_or_else(damaged))
        .map_err(Error::file("read", &path))
}

/// Replaces a file in one step, so that no reader sees half of it.
fn publish(dir: &Path, name: &str, text: &str) -> Result<(), Error> {
    let path = dir.join(name);
    let written = staged(dir, text, 0o644).and_then(|file| Ok(file.persist(&path)?));
    written.map(drop).map_err(Error::file("write", &path))
}

fn staged(dir: &Path, text: &str, mode: u32) -> io::Result<NamedTempFile> {
    let permissions = Permissions::from_mode(mode);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(dir)?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

fn policy_text<'a>(root_pem: &str, pcrs: impl Iterator<Item = (&'a u8, &'a Pcr)>) -> String {
    let mut text =
        "# A simulated enclave. This root replaces AWS's, so the policy proves nothing.\n\
                    root: |\n"
            .to_owned();
    text.extend(root_pem.lines().map(|line| format!("  {line}\n")));
    text.push_str("accept:\n");
    for (&index, pcr) in pcrs {
        let lead = if index == 0 { '-' } else { ' ' };
        text.push_str(&format!("  {lead} PCR{index}: \"{}\"\n", hex::encode(pcr)));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Nonce, Verifier};

    #[test]
    fn refuses_to_start_where_the_device_exists() {
        let device = NamedTempFile::new().unwrap();
        let dir = tempfile::tempdir().unwrap();
        let outcome = Simulator::start(dir.path(), &Measured::new(b"", b""), device.path());
        assert!(matches!(outcome, Err(Error::DeviceExists)));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn renews_its_chain_through_a_long_run() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        let mut simulator =
            Simulator::start(dir, &Measured::new(b"", b""), &dir.join("no-device")).unwrap();
        let verifier =
            Verifier::new(crate::danger::policy_from_file(dir.join("policy.yaml")).unwrap());
        let nonce = Nonce::random();
        let request = Request { nonce: Some(nonce.as_bytes().to_vec()), ..Request::default() };

        let start = SystemTime::now();
        // The last step sets the clock back.
        for (minutes, chains) in [(0, 1), (160, 1), (170, 2), (60 * 24 * 400, 3), (5, 4)] {
            let now = start + Duration::from_secs(60 * minutes);
            let document = simulator.sign(&request, now).unwrap();
            verifier.verify(&document, &nonce, now).unwrap();
            assert_eq!(verifier.work().chains, chains, "after {minutes} minutes");
        }
    }
}
