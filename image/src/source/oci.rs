//! OCI and `docker save` archives.
//!
//! Both are a tar of a configuration and some layers. In OCI's, `index.json` leads to a manifest,
//! perhaps through further indexes, and that names them by digest. In Docker's, `manifest.json`
//! names them by path. Either way, the configuration has the digest of each unpacked layer.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::compression::Unpacker;
use super::tarball::{self, Member};
use super::{Config, layer};
use crate::Arch;
use crate::content::Content;
use crate::error::{ArchiveFault, Error, Result};
use crate::progress::{Event, Observer};
use crate::tree::Tree;

const MAX_JSON_LEN: u64 = 4 << 20;
const MAX_LAYERS: usize = 256;
const MAX_MANIFESTS: usize = 256;
/// Some tools give an image the type of its configuration as its `artifactType`.
const IMAGE_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

pub(super) fn read(
    file: &Content,
    arch: Arch,
    scratch: &Path,
    observer: Observer<'_>,
) -> Result<(Tree, Config)> {
    let mut unpacker = Unpacker::new(scratch);
    let archive = Archive::open(unpacker.unpack(file, "the archive", observer)?)?;
    let (paths, config) = archive.choose(arch)?;
    let count = paths.layers.len();
    let digests = config.rootfs.diff_ids;
    if count > MAX_LAYERS {
        return Err(ArchiveFault::Limit("256 layers").within(file));
    }
    if digests.len() != count {
        let problem = format!("it has {} digests for {count} layers", digests.len());
        return Err(ArchiveFault::Malformed(paths.config, problem).within(file));
    }

    let mut tree = Tree::default();
    for (number, (path, digest)) in (1..).zip(paths.layers.iter().zip(digests)) {
        let name = format!("layer {number} of {count}");
        let layer = unpacker.unpack(archive.member(path)?, &name, observer)?;
        observer(Event::Stage { name: &format!("checking {name}"), bytes: layer.len() });
        check_digest(path, &layer, digest, observer)?;
        layer::apply(&layer, &mut tree)?;
    }
    Ok((tree, config.config.unwrap_or_default()))
}

/// An entry of Docker's `manifest.json`, and what an OCI manifest comes down to.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "PascalCase", expecting = "an object")]
struct ImagePaths {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

/// An OCI index, which has `manifests`, or a manifest, which has the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Listing {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    artifact_type: Option<String>,
    /// What a signature or the like refers to.
    subject: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    artifact_type: Option<String>,
}

/// Enough of a configuration to tell whether it is an image's, and for what.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct ConfigSummary {
    #[serde(flatten)]
    platform: Platform,
    rootfs: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Platform {
    architecture: Option<String>,
    os: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct ImageConfig {
    config: Option<Config>,
    rootfs: Layers,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Layers {
    diff_ids: Vec<String>,
}

struct Archive {
    whole: Content,
    /// A tree, because Docker stores a repeated layer as a link.
    members: Tree,
}

impl Archive {
    fn open(whole: Content) -> Result<Self> {
        let mut members = Tree::default();
        tarball::list(&whole, |path, member| {
            let outcome = match member {
                Member::Node(node) => members.insert_any_size(&path, node),
                Member::HardLink(target) => members.hard_link(&path, &target),
            };
            outcome.map_err(Error::entry(&path))
        })?;
        Ok(Self { whole, members })
    }

    fn choose(&self, arch: Arch) -> Result<(ImagePaths, ImageConfig)> {
        let listed = match (self.has("index.json".as_ref()), self.has("manifest.json".as_ref())) {
            (false, false) => return Err(ArchiveFault::NotAnImage.within(&self.whole)),
            (true, false) => self.oci_images(arch)?,
            // Docker can write `"manifests": null` beside a good manifest.json.
            (true, true) if self.json::<Listing>("index.json".as_ref())?.manifests.is_some() => {
                self.oci_images(arch)?
            }
            (_, true) => self.json("manifest.json".as_ref())?,
        };
        if listed.len() > MAX_MANIFESTS {
            return Err(ArchiveFault::Limit("256 manifests").within(&self.whole));
        }
        let mut images = Vec::new();
        for image in listed {
            let ConfigSummary { platform, rootfs } = self.json(&image.config)?;
            if rootfs.is_some() && platform.is(arch) {
                images.push(image);
            }
        }
        let [image] = <[_; 1]>::try_from(images)
            .map_err(|images| ArchiveFault::ImageCount(images.len(), arch).within(&self.whole))?;
        let config = self.json(&image.config)?;
        Ok((image, config))
    }

    /// A set, since an image is listed once for each of its tags.
    fn oci_images(&self, arch: Arch) -> Result<BTreeSet<ImagePaths>> {
        let mut images = BTreeSet::new();
        let mut absent = None;
        // Each listing's path, and whether it is for one platform. An index names every platform
        // and variant, though often only one was pulled.
        let mut pending = vec![(PathBuf::from("index.json"), false)];
        let mut seen = BTreeSet::new();
        while let Some((path, is_optional)) = pending.pop() {
            if is_optional && !self.has(&path) {
                absent = Some(path);
                continue;
            }
            let listing: Listing = self.json(&path)?;
            if listing.subject.is_some() || is_artifact(listing.artifact_type.as_deref()) {
                continue;
            }
            if let Some(config) = listing.config {
                let layers = listing.layers.iter().flatten().map(Descriptor::path).collect();
                let image = ImagePaths { config: config.path(), layers };
                let lacking = image.layers.iter().chain([&image.config]).find(|at| !self.has(at));
                match lacking {
                    Some(part) if is_optional => absent = Some(part.clone()),
                    _ => drop(images.insert(image)),
                }
            }
            for next in listing.manifests.into_iter().flatten() {
                if next.platform.as_ref().is_none_or(|platform| platform.is(arch))
                    && !is_artifact(next.artifact_type.as_deref())
                    && seen.insert(next.path())
                {
                    pending.push((next.path(), next.platform.is_some()));
                }
            }
            if seen.len() >= MAX_MANIFESTS {
                return Err(ArchiveFault::Limit("256 manifests").within(&self.whole));
            }
        }
        match absent {
            Some(path) if images.is_empty() => Err(ArchiveFault::Missing(path).within(&self.whole)),
            _ => Ok(images),
        }
    }

    fn has(&self, path: &Path) -> bool {
        self.members.follow(path).is_some()
    }

    fn member(&self, path: &Path) -> Result<&Content> {
        let file = self.members.follow(path).and_then(|(_, node)| node.file());
        file.ok_or_else(|| ArchiveFault::Missing(path.into()).within(&self.whole))
    }

    fn json<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        let content = self.member(path)?;
        if content.len() > MAX_JSON_LEN {
            return Err(ArchiveFault::Limit("4 MiB in one JSON file").within(content));
        }
        // Both formats name all but their top file after its digest.
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            check_digest(path, content, format!("sha256:{name}"), &mut |_| {})?;
        }
        serde_json::from_slice(&content.read_at(0, MAX_JSON_LEN)?).map_err(|cause| {
            ArchiveFault::Malformed(path.into(), cause.to_string()).within(content)
        })
    }
}

impl Descriptor {
    fn path(&self) -> PathBuf {
        format!("blobs/{}", self.digest.replacen(':', "/", 1)).into()
    }
}

impl Platform {
    fn is(&self, arch: Arch) -> bool {
        self.os.as_deref().is_none_or(|os| os == "linux")
            && self.architecture.as_deref().is_none_or(|name| name == arch.oci_name())
    }
}

fn is_artifact(artifact_type: Option<&str>) -> bool {
    artifact_type.is_some_and(|name| !name.is_empty() && !IMAGE_TYPES.contains(&name))
}

fn check_digest(
    member: &Path,
    content: &Content,
    expected: String,
    observer: Observer<'_>,
) -> Result<()> {
    let mut hash = Context::new(&SHA256);
    content.stream(&mut |bytes| {
        hash.update(bytes);
        observer(Event::Advanced(bytes.len() as u64));
        Ok(())
    })?;
    let actual = format!("sha256:{}", hex::encode(hash.finish()));
    if actual != expected {
        let fault = ArchiveFault::Digest { member: member.into(), expected, actual };
        return Err(fault.within(content));
    }
    Ok(())
}
