//! Whether a program can start in an image. An enclave whose program cannot has no console to say
//! why: it boots, and is gone.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use vestibule_manifest::supervisor::User;

use crate::Arch;
use crate::content::Content;
use crate::elf::Elf;
use crate::error::{ErrorKind, Result, Unrunnable};
use crate::layout::Mounts;
use crate::progress::{Event, Observer};
use crate::tree::{Kind, Node, Tree};

/// As in Linux.
const MAX_INTERPRETERS: usize = 4;
const MAX_SHEBANG_LEN: u64 = 256;

/// Rights to a file, each with its bit of a mode.
const READ: (&str, u32) = ("read", 0o4);
const EXECUTE: (&str, u32) = ("execute", 0o1);

/// Says whose start a fault would prevent: the program's, init's or the supervisor's.
type Refuse<'a> = &'a dyn Fn(Unrunnable) -> ErrorKind;

/// Finds what programs need in a tree, and keeps what it found.
pub(crate) struct Dependencies<'a> {
    tree: &'a Tree,
    arch: Arch,
    refuse: Refuse<'a>,
    path_variable: &'a str,
    mounts: Mounts,
    user: User,
    /// Whether a library outside the loader's own folders counts. We cannot tell where a run path,
    /// `ld.so.cache` or `LD_LIBRARY_PATH` leads, and would rather miss a fault than invent one.
    search_everywhere: bool,
    /// By the path under which each is asked for.
    pub(crate) found: BTreeMap<PathBuf, &'a Content>,
    /// Files that are neither ELF nor scripts.
    unrecognised: Vec<PathBuf>,
}

impl<'a> Dependencies<'a> {
    pub(crate) fn of_program(
        tree: &'a Tree,
        arch: Arch,
        path: &'a str,
        refuse: Refuse<'a>,
    ) -> Self {
        Self { path_variable: path, search_everywhere: true, ..Self::of_init(tree, arch, refuse) }
    }

    /// The same, for a program that the supervisor starts as `user`.
    pub(crate) fn supervised(self, user: User) -> Self {
        Self { mounts: Mounts::Supervised, user, ..self }
    }

    /// Init starts with no `PATH` and no `ld.so.cache`.
    pub(crate) fn of_init(tree: &'a Tree, arch: Arch, refuse: Refuse<'a>) -> Self {
        Self {
            tree,
            arch,
            refuse,
            path_variable: "",
            mounts: Mounts::Init,
            user: User::default(),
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
            Elf::Foreign => self.fail(Unrunnable::Foreign(path.into(), self.arch)),
            Elf::Truncated => self.fail(Unrunnable::Truncated(path.into())),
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

    fn fail<T>(&self, fault: Unrunnable) -> Result<T> {
        Err((self.refuse)(fault).into())
    }

    fn look_up(&self, name: &Path, directory: &Path) -> Result<PathBuf> {
        let absolute =
            |path: &Path| Path::new("/").join(directory).join(path).components().collect();
        if name.as_os_str().as_bytes().contains(&b'/') {
            return Ok(absolute(name));
        }
        let paths = self.path_variable.split(':').map(|at| absolute(&Path::new(at).join(name)));
        let is_program = |(_, node): (_, &Node)| node.executable().is_some();
        let programs =
            paths.filter(|path: &PathBuf| self.tree.follow(path).is_some_and(is_program));
        // One that the user may not execute counts only if there is no other, and is then refused.
        match programs.min_by_key(|path| self.check_right(path, EXECUTE).is_err()) {
            Some(path) => Ok(path),
            None => self.fail(Unrunnable::NotOnPath(name.into(), self.path_variable.into())),
        }
    }

    fn executable(&mut self, role: &'static str, path: &Path, depth: usize) -> Result<()> {
        if depth > MAX_INTERPRETERS {
            return self.fail(Unrunnable::EndlessInterpreters(path.into()));
        }
        let Some((real, node)) = self.tree.follow(path) else {
            return self.fail(Unrunnable::Missing(role, path.into()));
        };
        match node.executable() {
            _ if self.mounts.hide(path) || self.mounts.hide(real) => {
                self.fail(Unrunnable::Hidden(path.into()))
            }
            Some(file) => {
                self.check_right(path, EXECUTE).or_else(|fault| self.fail(fault))?;
                self.found.insert(path.into(), file);
                self.file(path, file, depth)
            }
            None => self.fail(Unrunnable::NotExecutable(path.into())),
        }
    }

    /// The user also has to pass through each folder on the way.
    fn check_right(&self, path: &Path, (verb, bit): (&'static str, u32)) -> Result<(), Unrunnable> {
        let lacks =
            |node: &Node, bit| self.user.rights(node.uid, node.gid, node.permissions) & bit == 0;
        let mut closed = None;
        let _ = self.tree.trace(path, |step| {
            if let Some((real, node)) = step.parent().and_then(|parent| self.tree.follow(parent))
                && matches!(node.kind, Kind::Directory)
                && lacks(node, EXECUTE.1)
            {
                closed.get_or_insert(("enter", Path::new("/").join(real)));
            }
        });
        let file = self.tree.follow(path).filter(|(_, node)| lacks(node, bit));
        match closed.or(file.map(|_| (verb, path.into()))) {
            Some((verb, path)) => Err(Unrunnable::Forbidden(self.user.id, verb, path)),
            None => Ok(()),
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
            _ => return self.fail(Unrunnable::WindowsScript(path.into())),
        };
        self.check_right(path, READ).or_else(|fault| self.fail(fault))?;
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
        let mut fault = Unrunnable::Missing("its library", name.into());
        for path in usual.chain(others) {
            if let Some((real, node)) = tree.follow(&path)
                && let Some(file) = node.file()
                && !self.mounts.hide(real)
                && let Elf::Native { libraries, .. } = Elf::read(file, self.arch)?
            {
                if let Err(forbidden) = self.check_right(&path, READ) {
                    fault = forbidden;
                    continue;
                }
                let is_new = self.found.insert(path, file).is_none();
                return Ok(if is_new { libraries } else { Vec::new() });
            }
        }
        self.fail(fault)
    }
}
