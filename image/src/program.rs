//! Whether a program can start in an image. An enclave whose program cannot has no console to say
//! why: it boots, and is gone.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Arch;
use crate::content::Content;
use crate::elf::Elf;
use crate::error::{Error, Unrunnable};
use crate::layout::is_hidden;
use crate::progress::{Event, Observer};
use crate::tree::{Kind, Tree};

/// As in Linux.
const MAX_INTERPRETERS: usize = 4;
const MAX_SHEBANG_LEN: u64 = 256;

/// Why a check did not pass.
pub(crate) enum Failure {
    Unrunnable(Unrunnable),
    Unreadable(Error),
}

type Result<T> = std::result::Result<T, Failure>;

/// Finds what programs need in a tree, and keeps what it found.
pub(crate) struct Dependencies<'a> {
    tree: &'a Tree,
    arch: Arch,
    path_variable: &'a str,
    /// Whether a library outside the loader's own folders counts. We cannot tell where a run path,
    /// `ld.so.cache` or `LD_LIBRARY_PATH` leads, and would rather miss a fault than invent one.
    search_everywhere: bool,
    /// By the path under which each is asked for.
    pub(crate) found: BTreeMap<PathBuf, &'a Content>,
    /// Files that are neither ELF nor scripts.
    unrecognised: Vec<PathBuf>,
}

impl<'a> Dependencies<'a> {
    pub(crate) fn of_program(tree: &'a Tree, arch: Arch, path_variable: &'a str) -> Self {
        Self { path_variable, search_everywhere: true, ..Self::of_init(tree, arch) }
    }

    /// Init starts with no `PATH` and no `ld.so.cache`.
    pub(crate) fn of_init(tree: &'a Tree, arch: Arch) -> Self {
        Self {
            tree,
            arch,
            path_variable: "",
            search_everywhere: false,
            found: BTreeMap::new(),
            unrecognised: Vec::new(),
        }
    }

    /// Finds `name` as a shell in `directory` would, and checks it. Returns its absolute path.
    pub(crate) fn command(&mut self, name: &Path, directory: &Path) -> Result<PathBuf> {
        let path = self.look_up(name, directory)?;
        self.executable("the file", &path, 0)?;
        Ok(path)
    }

    /// Checks a file that need not be in the tree itself.
    pub(crate) fn file(&mut self, path: &Path, file: &Content, depth: usize) -> Result<()> {
        match Elf::read(file, self.arch)? {
            Elf::No => self.script(path, file, depth),
            Elf::Foreign => Err(Unrunnable::Foreign(path.into(), self.arch).into()),
            Elf::Truncated => Err(Unrunnable::Truncated(path.into()).into()),
            Elf::Native { loader: None, .. } => Ok(()),
            Elf::Native { loader: Some(loader), libraries } => {
                self.executable("its loader", &loader, depth + 1)?;
                self.libraries(&loader, libraries)
            }
        }
    }

    pub(crate) fn warn(&self, observer: Observer<'_>) {
        for path in &self.unrecognised {
            observer(Event::Warning(&format!(
                "{path:?} is neither an ELF program nor a script with `#!`, so it may not start"
            )));
        }
    }

    fn look_up(&self, name: &Path, directory: &Path) -> Result<PathBuf> {
        let absolute =
            |path: &Path| Path::new("/").join(directory).join(path).components().collect();
        if name.as_os_str().as_bytes().contains(&b'/') {
            return Ok(absolute(name));
        }
        let is_program = |path: &PathBuf| {
            let node = self.tree.follow(path).map(|(_, node)| node);
            node.is_some_and(|node| {
                matches!(node.kind, Kind::File(_)) && node.permissions & 0o111 != 0
            })
        };
        (self.path_variable.split(':').map(|folder| absolute(&Path::new(folder).join(name))))
            .find(is_program)
            .ok_or_else(|| Unrunnable::NotOnPath(name.into(), self.path_variable.into()).into())
    }

    fn executable(&mut self, role: &'static str, path: &Path, depth: usize) -> Result<()> {
        if depth > MAX_INTERPRETERS {
            return Err(Unrunnable::EndlessInterpreters(path.into()).into());
        }
        let (real, node) = self.tree.follow(path).ok_or(Unrunnable::Missing(role, path.into()))?;
        match &node.kind {
            _ if is_hidden(path) || is_hidden(real) => Err(Unrunnable::Hidden(path.into()).into()),
            Kind::File(file) if node.permissions & 0o111 != 0 => {
                self.found.insert(path.into(), file);
                self.file(path, file, depth)
            }
            _ => Err(Unrunnable::NotExecutable(path.into()).into()),
        }
    }

    fn script(&mut self, path: &Path, file: &Content, depth: usize) -> Result<()> {
        let start = file.read_at(0, MAX_SHEBANG_LEN)?;
        let line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let line = match line.strip_prefix(b"#!") {
            Some(line) if !line.ends_with(b"\r") => line,
            None if !line.starts_with("\u{feff}#!".as_bytes()) => {
                self.unrecognised.push(path.into());
                return Ok(());
            }
            _ => return Err(Unrunnable::WindowsScript(path.into()).into()),
        };
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut words = words.map(|word| Path::new(OsStr::from_bytes(word)));
        let interpreter = words.next().unwrap_or(Path::new(""));
        self.executable("its interpreter", interpreter, depth + 1)?;
        match words.next() {
            Some(name)
                if interpreter.ends_with("env") && !name.to_string_lossy().starts_with('-') =>
            {
                self.executable("its interpreter", &self.look_up(name, "/".as_ref())?, depth + 1)
            }
            _ => Ok(()),
        }
    }

    /// Each library adds its own needs once, so this ends.
    fn libraries(&mut self, loader: &Path, mut pending: Vec<PathBuf>) -> Result<()> {
        let is_musl = loader.to_string_lossy().contains("ld-musl");
        while let Some(name) = pending.pop() {
            let is_loader = loader.ends_with(&name) || (is_musl && name == Path::new("libc.so"));
            if !is_loader && !self.found.keys().any(|path| path.ends_with(&name)) {
                pending.extend(self.library(&name)?);
            }
        }
        Ok(())
    }

    /// Finds a library, and returns those that it needs in turn.
    fn library(&mut self, name: &Path) -> Result<Vec<PathBuf>> {
        let multiarch = format!("lib/{}-linux-gnu", self.arch);
        let usual = [multiarch.as_str(), "lib64", "lib"].into_iter().flat_map(|folder| {
            ["/", "/usr"].map(|prefix| Path::new(prefix).join(folder).join(name))
        });
        let tree = self.tree;
        let others = (tree.iter().map(|(path, _)| path))
            .filter(|path| self.search_everywhere && path.file_name() == name.file_name())
            .map(|path| Path::new("/").join(path));
        for path in usual.chain(others) {
            if let Some((real, node)) = tree.follow(&path)
                && let Kind::File(file) = &node.kind
                && !is_hidden(real)
                && let Elf::Native { libraries, .. } = Elf::read(file, self.arch)?
            {
                let is_new = self.found.insert(path, file).is_none();
                return Ok(if is_new { libraries } else { Vec::new() });
            }
        }
        Err(Unrunnable::Missing("its library", name.into()).into())
    }
}

impl Failure {
    pub(crate) fn into_error(self, wrap: impl FnOnce(Unrunnable) -> Error) -> Error {
        match self {
            Self::Unrunnable(fault) => wrap(fault),
            Self::Unreadable(error) => error,
        }
    }
}

impl From<Unrunnable> for Failure {
    fn from(fault: Unrunnable) -> Self {
        Self::Unrunnable(fault)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}
