//! From inputs to an image.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use vestibule_manifest::Manifest;

use crate::content::{self, Content};
use crate::cpio::Ramdisk;
use crate::eif::{self, Parts};
use crate::error::{Error, Result};
use crate::launch::Launch;
use crate::program::{MOUNT_POINTS, Needs};
use crate::progress::{Event, Observer};
use crate::source::{self, Config};
use crate::tree::{Node, Tree};
use crate::{Arch, Boot, Measurements, Signer};

/// All that goes into an image.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recipe {
    /// The kernel, init and modules.
    pub boot: Boot,
    /// A directory, or an OCI or `docker save` archive.
    pub rootfs: PathBuf,
    /// It is stored at [`MANIFEST_PATH`](Self::MANIFEST_PATH), and so measured.
    pub manifest: Manifest,
    /// The program and its arguments. If this is empty, the archive's ENTRYPOINT and CMD are used.
    pub command: Vec<String>,
    /// `NAME=VALUE` pairs, on top of the archive's ENV.
    pub env: Vec<String>,
    /// Signs the image, which gives it a PCR8.
    pub signer: Option<Signer>,
}

impl Recipe {
    /// Where the enclave finds its manifest, as under enclaver.
    pub const MANIFEST_PATH: &str = "/etc/enclaver/enclaver.yaml";

    /// An unsigned image, with no command or variables of its own.
    pub fn new(boot: Boot, rootfs: impl Into<PathBuf>, manifest: Manifest) -> Self {
        let (command, env) = Default::default();
        Self { boot, rootfs: rootfs.into(), manifest, command, env, signer: None }
    }

    /// Writes the image to `output`, whole or not at all. Temporary files go beside it.
    pub fn build(
        &self,
        output: &Path,
        observer: &mut dyn FnMut(Event<'_>),
    ) -> Result<Measurements> {
        let folder = self.output_folder(output)?;
        let file = (tempfile::Builder::new().permissions(Permissions::from_mode(0o666)))
            .tempfile_in(&folder)
            .map_err(Error::write(output))?;

        let (kernel, arch) = self.boot.kernel(observer)?;
        let (mut rootfs, config) = source::read(&self.rootfs, arch, &folder, observer)?;
        self.furnish(&mut rootfs)?;
        let launch = self.launch(&rootfs, &config, arch, observer)?;
        let boot = self.boot.ramdisk(arch, &rootfs, observer)?;
        let top = Tree::of([
            ("cmd".into(), Node::data(Content::of_bytes(launch.cmd_file()?))),
            ("env".into(), Node::data(Content::of_bytes(launch.env_file()?))),
            ("rootfs".into(), Node::directory()),
        ])?;

        let parts = Parts {
            arch,
            kernel,
            cmdline: self.boot.cmdline(arch)?,
            metadata: self.metadata(),
            ramdisks: [
                Ramdisk::new(&[("", &boot)]),
                Ramdisk::new(&[("", &top), ("rootfs/", &rootfs)]),
            ],
            signer: self.signer.as_ref(),
        };
        let measurements = eif::write(&parts, file.as_file(), output, observer)?;
        file.persist(output).map_err(|failure| Error::write(output)(failure.error))?;
        Ok(measurements)
    }

    fn output_folder(&self, output: &Path) -> Result<PathBuf> {
        if output.file_name().is_none() || output.metadata().is_ok_and(|old| !old.is_file()) {
            return Err(Error::unsuitable(output, "the output must be a regular file"));
        }
        let folder = Path::new(".").join(output.parent().unwrap_or(output)).canonicalize();
        let folder = folder.map_err(|cause| {
            Error::unsuitable(output, format!("its folder cannot be used: {cause}"))
        })?;
        if folder.starts_with(self.rootfs.canonicalize().map_err(Error::read(&self.rootfs))?) {
            let problem = "it is inside the root file system, so each image would hold the last";
            return Err(Error::unsuitable(output, problem));
        }
        Ok(folder)
    }

    /// Adds the manifest, and the folders that init mounts on.
    fn furnish(&self, rootfs: &mut Tree) -> Result<()> {
        for folder in MOUNT_POINTS.map(Path::new) {
            rootfs.make_directory(folder).map_err(Error::entry(folder))?;
        }
        // A checkout on Windows then has the same PCRs. YAML reads both forms alike.
        let text = content::unix_text(&String::from_utf8_lossy(self.manifest.source()));
        let path = Path::new(Self::MANIFEST_PATH);
        rootfs.insert(path, Node::data(Content::of_bytes(text))).map_err(Error::entry(path))
    }

    fn launch(
        &self,
        rootfs: &Tree,
        config: &Config,
        arch: Arch,
        observer: Observer<'_>,
    ) -> Result<Launch> {
        let mut launch = Launch::new(config, &self.command, &self.env)?;
        let directory = config.working_dir.as_deref().unwrap_or_default();
        let user = config.user.as_deref().unwrap_or_default();
        if !["", "/"].contains(&directory) {
            observer(Event::Warning(&format!(
                "the program starts in /, not in WORKDIR {directory:?}"
            )));
        }
        if !["", "0", "0:0", "root", "root:root"].contains(&user) {
            observer(Event::Warning(&format!("the program runs as root, not as USER {user:?}")));
        }

        // AWS's init ignores the image's PATH, so it is told the whole path.
        let program = PathBuf::from(&launch.program);
        let mut needs = Needs::of_program(rootfs, arch, launch.path_variable());
        let path = (needs.command(&program, directory.as_ref()))
            .map_err(|failure| failure.into_error(|fault| Error::Program { program, fault }))?;
        needs.warn(observer);
        launch.program = path.to_string_lossy().into_owned();
        Ok(launch)
    }

    /// nitro-cli needs each of these keys. No PCR covers them, but the file's bytes do.
    fn metadata(&self) -> String {
        let mut metadata = json!({
            "ImageName": self.manifest.name(),
            "ImageVersion": "1.0",
            "BuildMetadata": {
                "BuildTime": "1970-01-01T00:00:00Z",
                "BuildTool": env!("CARGO_PKG_NAME"),
                "BuildToolVersion": env!("CARGO_PKG_VERSION"),
                "OperatingSystem": "Linux",
                "KernelVersion": "Unknown",
            },
            "DockerInfo": null,
            "CustomMetadata": null,
        });
        // Any crate in a build can turn on serde_json's `preserve_order`.
        metadata.sort_all_objects();
        metadata.to_string()
    }
}
