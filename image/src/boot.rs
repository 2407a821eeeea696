//! The part of an image that PCR1 covers: the kernel, its command line, init and the modules.

use std::path::{Path, PathBuf};

use crate::Arch;
use crate::content::{self, Content};
use crate::elf::Elf;
use crate::error::{Error, ErrorKind, Result};
use crate::program::Dependencies;
use crate::progress::{Event, Observer};
use crate::tree::{Kind, Node, Tree};

/// `vestibule-init` loads the modules that this file lists, in its order.
const LOAD_ORDER: &str = "modules_load_order";
/// The kernel cuts off a longer one.
const MAX_CMDLINE_LEN: usize = 2047;

/// What an enclave boots before it comes to the program.
#[derive(Debug, Default)]
pub struct Boot {
    /// A `bzImage` for x86_64, or an `Image` for aarch64.
    pub kernel: PathBuf,
    /// Process 1: AWS's `init`, or `vestibule-init`.
    pub init: PathBuf,
    /// Uncompressed kernel modules, in the order in which to load them.
    pub modules: Vec<PathBuf>,
    /// The kernel's command line. By default it has the options that nitro-cli gives.
    pub cmdline: Option<String>,
    /// The processor. By default the kernel tells.
    pub arch: Option<Arch>,
}

impl Boot {
    /// Where nitro-cli's packages install the kernel, init and `nsm.ko`.
    pub const NITRO_CLI_BLOBS: &str = "/usr/share/nitro_enclaves/blobs";

    /// AWS's kernel, command line, init and `nsm.ko`, from nitro-cli's folder of blobs.
    ///
    /// `arch` is needed only if the folder has a kernel for each.
    pub fn from_nitro_cli(blobs: &Path, arch: Option<Arch>) -> Result<Self> {
        let kernel = |arch: &Arch| blobs.join(arch.kernel_name());
        let wanted = Arch::ALL.iter().filter(|&&each| arch.is_none_or(|arch| arch == each));
        let arch = match wanted.filter(|arch| kernel(arch).exists()).collect::<Vec<_>>()[..] {
            [arch] => arch,
            [] => {
                let name = arch.map_or("bzImage or Image", Arch::kernel_name);
                let problem =
                    format!("it has no {name}; is aws-nitro-enclaves-cli-devel installed?");
                return Err(Error::unsuitable(blobs, problem));
            }
            _ => return Err(Error::unsuitable(blobs, "it has two kernels; choose with --arch")),
        };
        Ok(Self {
            kernel: kernel(arch),
            init: blobs.join("init"),
            modules: vec![blobs.join("nsm.ko")],
            cmdline: Some(content::read_text(&blobs.join("cmdline"))?),
            arch: Some(*arch),
        })
    }

    pub(crate) fn kernel(&self, observer: Observer<'_>) -> Result<(Content, Arch)> {
        let kernel = Content::of_file(&self.kernel)?;
        let arch = match (Arch::of_kernel(&kernel.read_at(0, 1024)?), self.arch) {
            _ if kernel.len() == 0 => return Err(Error::unsuitable(&self.kernel, "it is empty")),
            (Some(actual), Some(wanted)) if actual != wanted => {
                let problem = format!("it is a kernel for {actual}, not {wanted}");
                return Err(Error::unsuitable(&self.kernel, problem));
            }
            (Some(actual), _) => actual,
            (None, wanted) => {
                let arch = wanted.unwrap_or(Arch::X86_64);
                observer(Event::Warning(&format!(
                    "{} is neither a bzImage nor an uncompressed arm64 Image, so it may not boot; \
                     building for {arch}",
                    self.kernel.display()
                )));
                arch
            }
        };
        Ok((kernel, arch))
    }

    pub(crate) fn cmdline(&self, arch: Arch) -> Result<String> {
        match self.cmdline.as_deref().map(str::trim) {
            None => Ok(arch.default_cmdline()),
            Some(line) if line.len() > MAX_CMDLINE_LEN || line.contains(['\0', '\n']) => {
                Err(Error::unpassable(line, "the kernel takes one line of at most 2047 bytes"))
            }
            Some(line) => Ok(line.to_owned()),
        }
    }

    /// The first ramdisk. A dynamically linked init gets its loader and libraries from `rootfs`.
    pub(crate) fn ramdisk(
        &self,
        arch: Arch,
        rootfs: &Tree,
        observer: Observer<'_>,
    ) -> Result<Tree> {
        let init = Content::of_file(&self.init)?;
        let refuse = |fault| ErrorKind::Init { init: self.init.clone(), fault };
        let mut dependencies = Dependencies::of_init(rootfs, arch, &refuse);
        dependencies.file(&self.init, &init, 0)?;
        dependencies.warn(observer);

        let device = |major, minor, mode| Node::new(Kind::CharDevice { major, minor }, mode);
        let mut entries: Vec<(PathBuf, _)> = vec![
            ("init".into(), Node::program(init)),
            // The kernel opens the console for init, before anything can be mounted.
            ("dev/console".into(), device(5, 1, 0o600)),
            ("dev/null".into(), device(1, 3, 0o666)),
        ];
        entries.extend(
            dependencies.found.into_iter().map(|(path, file)| (path, Node::program(file.clone()))),
        );
        let mut order = String::new();
        for path in &self.modules {
            let (name, module) = read_module(path, arch)?;
            if order.lines().any(|earlier| earlier == name) {
                return Err(Error::unsuitable(path, "a module of this name is given twice"));
            }
            order.extend([name, "\n"]);
            entries.push((name.into(), Node::data(module)));
        }
        entries.push((LOAD_ORDER.into(), Node::data(Content::of_bytes(order))));
        Tree::of(entries)
    }
}

fn read_module(path: &Path, arch: Arch) -> Result<(&str, Content)> {
    let module = Content::of_file(path)?;
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.filter(|name| name.ends_with(".ko") && !name.contains(char::is_control));
    let problem = match (name, Elf::read(&module, arch)?) {
        (Some(name), Elf::Native { .. }) => return Ok((name, module)),
        (None, _) => "a module is NAME.ko; unpack a compressed one",
        (_, Elf::Foreign) => &format!("it is not built for {arch}"),
        (_, Elf::Truncated) => "it is cut short",
        (_, Elf::No) => match module.read_at(0, 4)?[..] {
            [] => "it is empty",
            [0xfd, b'7', b'z', b'X'] => "it is compressed with xz; unpack it",
            [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it",
            [0x28, 0xb5, 0x2f, 0xfd] => "it is compressed with zstd; unpack it",
            _ => "it is not an ELF file, so it is no kernel module",
        },
    };
    Err(Error::unsuitable(path, problem))
}
