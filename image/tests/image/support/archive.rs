//! Making container images.

use std::io::Read;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::{Fixture, X86_64, elf};

pub(crate) struct Tar(Builder<Vec<u8>>);

impl Tar {
    pub(crate) fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// A layer that has `/app`.
    pub(crate) fn base() -> Self {
        Self::new().file("app", elf(X86_64, &[]))
    }

    pub(crate) fn file(self, name: &str, body: impl AsRef<[u8]>) -> Self {
        self.with(name, body.as_ref(), |_| {})
    }

    pub(crate) fn dir(self, name: &str) -> Self {
        self.link(EntryType::Directory, name, "")
    }

    pub(crate) fn link(self, kind: EntryType, name: &str, target: &str) -> Self {
        self.with(name, b"", |header| {
            header.set_entry_type(kind);
            header.set_link_name_literal(target).unwrap();
        })
    }

    /// The name goes in unchecked, since some of these are meant to be bad.
    pub(crate) fn with(mut self, name: &str, body: &[u8], edit: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(body.len() as u64);
        header.set_mode(0o755);
        edit(&mut header);
        header.set_cksum();
        self.0.append(&header, body).unwrap();
        self
    }

    /// PAX records for the next member.
    pub(crate) fn pax(mut self, records: &[(&str, &str)]) -> Self {
        let records = records.iter().map(|(key, value)| (*key, value.as_bytes()));
        self.0.append_pax_extensions(records).unwrap();
        self
    }

    pub(crate) fn done(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }

    /// Adds an OCI blob, and its descriptor to `list`.
    pub(crate) fn blob(self, list: &mut Vec<Value>, body: impl AsRef<[u8]>) -> Self {
        let digest = sha256(body.as_ref());
        list.push(json!({ "digest": digest, "size": body.as_ref().len() }));
        self.file(&format!("blobs/{}", digest.replace(':', "/")), body)
    }

    /// Adds an OCI image with gzipped layers, and its manifest's descriptor to `list`.
    pub(crate) fn oci_image(
        mut self,
        list: &mut Vec<Value>,
        config: &Value,
        layers: &[Vec<u8>],
    ) -> Self {
        let mut blobs = Vec::new();
        self = self.blob(&mut blobs, config.to_string());
        for layer in layers {
            self = self.blob(&mut blobs, gzip(layer));
        }
        self.blob(list, json!({ "config": blobs[0], "layers": blobs[1..] }).to_string())
    }

    pub(crate) fn index(self, manifests: &[Value]) -> Vec<u8> {
        self.file("index.json", json!({ "manifests": manifests }).to_string()).done()
    }
}

pub(crate) fn config(settings: Value, layers: &[Vec<u8>]) -> Value {
    let digests: Vec<_> = layers.iter().map(|layer| sha256(layer)).collect();
    json!({ "architecture": "amd64", "os": "linux", "config": settings, "rootfs": { "diff_ids": digests } })
}

pub(crate) fn oci(settings: Value, layers: &[Vec<u8>]) -> Vec<u8> {
    let mut manifests = Vec::new();
    Tar::new().oci_image(&mut manifests, &config(settings, layers), layers).index(&manifests)
}

/// As Docker wrote them before version 25.
pub(crate) fn docker_save(settings: Value, layers: &[Vec<u8>]) -> Vec<u8> {
    let config = config(settings, layers).to_string();
    let name = format!("{}.json", &sha256(config.as_bytes())[7..]);
    let paths: Vec<_> = (0..layers.len()).map(|index| format!("{index}/layer.tar")).collect();
    let mut tar = Tar::new().file(&name, config);
    for (index, layer) in layers.iter().enumerate() {
        tar = match layers[..index].iter().position(|earlier| earlier == layer) {
            Some(first) => {
                tar.link(EntryType::Symlink, &paths[index], &format!("../{}", paths[first]))
            }
            None => tar.file(&paths[index], layer),
        };
    }
    tar.file("manifest.json", json!([{ "Config": name, "Layers": paths }]).to_string()).done()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

impl Fixture {
    /// A fixture whose `rootfs` is this archive.
    pub(crate) fn of_archive(archive: Vec<u8>) -> Self {
        let fixture = Self::new();
        std::fs::remove_dir_all(fixture.path("rootfs")).unwrap();
        fixture.write("rootfs", archive);
        fixture
    }

    /// The archive has these layers, and starts `/app`.
    pub(crate) fn of_layers<const N: usize>(layers: [Tar; N]) -> Self {
        Self::of_archive(oci(json!({ "Cmd": ["/app"] }), &layers.map(Tar::done)))
    }
}
