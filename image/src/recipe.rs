//! From inputs to an image.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;
use tempfile::NamedTempFile;
use vestibule_manifest::Manifest;
use vestibule_manifest::supervisor::User;

use crate::content::{self, Content};
use crate::cpio::Ramdisk;
use crate::eif::{self, Sections};
use crate::error::{EntryFault, Error, ErrorKind, Result};
use crate::launch::Launch;
use crate::layout::{MANIFEST_PATH, MOUNT_POINTS, Mounts, SUPERVISOR_PATH, warn_of_hidden_files};
use crate::program::Dependencies;
use crate::progress::{Event, Observer};
use crate::source::{self, Config};
use crate::tree::{Node, Tree};
use crate::{Arch, Boot, Measurements, Signer, supervision};

/// All that goes into an image.
#[derive(Debug)]
pub struct Recipe {
    /// The kernel, init and modules.
    pub boot: Boot,
    /// A directory, or an OCI or `docker save` archive.
    pub rootfs: PathBuf,
    /// It is stored at `/etc/enclaver/enclaver.yaml`, and so measured.
    pub manifest: Manifest,
    /// The program and its arguments. If this is empty, the archive's ENTRYPOINT and CMD are used.
    pub command: Vec<String>,
    /// `NAME=VALUE` pairs, on top of the archive's ENV.
    pub env: Vec<String>,
    /// A `vestibule-init` to store at `/sbin/vestibule-init`, and to run the
    /// command under. A program that does not embed the runtime needs it.
    pub supervisor: Option<PathBuf>,
    /// More of the supervisor's own options, such as `--user=1000:1000`.
    pub supervisor_options: Vec<String>,
    /// Signs the image, which gives it a PCR8. Its certificate must be valid now.
    pub signer: Option<Signer>,
    /// Where to write a policy that accepts the image. If that fails, the old image stays.
    pub policy: PathBuf,
}

impl Recipe {
    /// Writes the image to `output`, whole or not at all. Temporary files go beside it.
    pub fn build(&self, output: &Path, observer: Observer<'_>) -> Result<Measurements> {
        if self.supervisor.is_some() {
            supervision::check_ingress(&self.manifest, observer)?;
        }
        if let Some(signer) = &self.signer {
            signer
                .validity
                .check(SystemTime::now())
                .map_err(|why| ErrorKind::Signing(why.into()))?;
        }
        let folder = self.output_folder(output)?;
        let file = temporary_file(&folder).map_err(Error::write(output))?;

        let (kernel, arch) = self.boot.kernel(observer)?;
        let (mut rootfs, config) = source::read(&self.rootfs, arch, &folder, observer)?;
        self.add_manifest_and_mount_points(&mut rootfs, observer)?;
        self.refuse_signing_key(&rootfs)?;
        let mut launch = Launch::new(&config, &self.command, &self.env)?;
        match &self.supervisor {
            Some(file) => {
                let mut options = supervision::options(&config, &mut rootfs)?;
                options.extend_from_slice(&self.supervisor_options);
                let user = supervision::check_options(&options, &rootfs)?.user.unwrap_or_default();
                find_program(&mut launch, &rootfs, &config, arch, Some(user), observer)?;
                supervision::install(file, &mut rootfs, arch, &launch, observer)?;
                supervision::check_tls_files(&self.manifest, &rootfs)?;
                launch.put_under(SUPERVISOR_PATH, options);
            }
            None => {
                find_program(&mut launch, &rootfs, &config, arch, None, observer)?;
                warn_of_ignored_settings(&config, observer);
                warn_of_hidden_files(&rootfs, observer);
            }
        }
        let boot = self.boot.ramdisk(arch, &rootfs, observer)?;
        let top = Tree::of([
            ("cmd".into(), Node::data(Content::of_bytes(launch.cmd_file()?))),
            ("env".into(), Node::data(Content::of_bytes(launch.env_file()?))),
            ("rootfs".into(), Node::directory()),
        ])?;

        let sections = Sections {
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
        let measurements = eif::write(&sections, file.as_file(), output, observer)?;
        replace(&self.policy, &measurements.policy()).map_err(Error::write(&self.policy))?;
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
    fn add_manifest_and_mount_points(
        &self,
        rootfs: &mut Tree,
        observer: Observer<'_>,
    ) -> Result<()> {
        for folder in MOUNT_POINTS.map(Path::new) {
            rootfs.make_directory(folder).map_err(Error::entry(folder))?;
        }
        // A checkout on Windows then has the same PCRs. YAML reads both forms alike.
        let text = content::unix_text(&String::from_utf8_lossy(self.manifest.source()));
        let path = Path::new(MANIFEST_PATH);
        if let Some((_, old)) = rootfs.follow(path)
            && !holds_text(old, &text)?
        {
            let warning = format!(
                "the manifest replaces a different {MANIFEST_PATH} in the root file system"
            );
            observer(Event::Warning(&warning));
        }
        rootfs.insert(path, Node::data(Content::of_bytes(text))).map_err(Error::entry(path))?;
        Mounts::Init.refuse_hidden(rootfs, path).map_err(Error::entry(path))
    }

    /// Goes by content, to find a copy, a hard link or a layer's member as well.
    fn refuse_signing_key(&self, rootfs: &Tree) -> Result<()> {
        let Some(signer) = &self.signer else { return Ok(()) };
        for (path, node) in rootfs.iter() {
            if node.file().map_or(Ok(false), |file| signer.is_key_in(file))? {
                return Err(Error::entry(path)(EntryFault::SigningKey));
            }
        }
        Ok(())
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

/// Checks the program, and has `launch` give its whole path, since AWS's init ignores `PATH`.
fn find_program(
    launch: &mut Launch,
    rootfs: &Tree,
    config: &Config,
    arch: Arch,
    supervised_as: Option<User>,
    observer: Observer<'_>,
) -> Result<()> {
    let directory = config.working_dir.as_deref().unwrap_or_default();
    let program = PathBuf::from(&launch.program);
    let refuse = |fault| ErrorKind::Program { program: program.clone(), fault };
    let dependencies = Dependencies::of_program(rootfs, arch, launch.path_variable(), &refuse);
    let mut dependencies = supervised_as.into_iter().fold(dependencies, Dependencies::supervised);
    let path = dependencies.command(&program, directory.as_ref())?;
    dependencies.warn(observer);
    launch.program = path.to_string_lossy().into_owned();
    Ok(())
}

/// Without the supervisor, nothing applies WORKDIR and USER.
fn warn_of_ignored_settings(config: &Config, observer: Observer<'_>) {
    if let Some(directory) = config.other_directory() {
        observer(Event::Warning(&format!("the program starts in /, not in WORKDIR {directory:?}")));
    }
    if let Some(user) = config.other_user() {
        observer(Event::Warning(&format!("the program runs as root, not as USER {user:?}")));
    }
}

fn holds_text(node: &Node, text: &str) -> Result<bool> {
    let Some(file) = node.file() else { return Ok(false) };
    // More than `text` could take with CRLFs and a byte order mark.
    let bytes = file.read_at(0, 2 * text.len() as u64 + 4)?;
    Ok(content::unix_text(&String::from_utf8_lossy(&bytes)) == text)
}

/// Writes a regular file whole or not at all, and anything else, such as a pipe, in place.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return fs::write(path, text);
    }
    let real = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = temporary_file(real.parent().unwrap_or(&real))?;
    file.write_all(text.as_bytes())?;
    file.persist(real).map(drop).map_err(|failure| failure.error)
}

fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}
