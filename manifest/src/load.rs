//! From a file or a text to a [`Manifest`]: read, parse, validate.

use std::io;
use std::path::Path;

use crate::error::{Error, Problem};
use crate::{DEFAULT_PORT, MAX_SIZE, Manifest, file, validate, yaml};

/// The schema itself is five levels deep.
const MAX_DEPTH: usize = 16;
/// Bounds what aliases can expand to.
const MAX_NODES: usize = 100_000;

impl Manifest {
    /// Reads the manifest at `path`, or from standard input if `path` is `-`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (origin, bytes) = if path == Path::new("-") {
            ("standard input".into(), file::read_from(io::stdin(), MAX_SIZE as u64))
        } else {
            (path.to_string_lossy(), file::read(path, MAX_SIZE as u64))
        };
        bytes
            .map_err(|cause| match cause.kind() {
                io::ErrorKind::FileTooLarge => too_large(),
                _ => Problem::in_file(format!("cannot read the manifest: {cause}")),
            })
            .and_then(|bytes| Self::from_bytes(&bytes, &origin))
            .map_err(|problem| Error::new(&origin, problem))
    }

    /// Reads a manifest from `text`. Errors name `origin` as its file.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        Self::from_bytes(text.as_bytes(), origin).map_err(|problem| Error::new(origin, problem))
    }

    fn from_bytes(bytes: &[u8], origin: &str) -> Result<Self, Problem> {
        if bytes.len() > MAX_SIZE {
            return Err(too_large());
        }
        let text = str::from_utf8(bytes).map_err(|cause| {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
            Problem::on_line(line as u64, "", "this is not UTF-8; save the file as UTF-8")
        })?;
        Self::from_text(text, origin).map_err(|problem| problem.noting_odd_space(text))
    }

    fn from_text(text: &str, origin: &str) -> Result<Self, Problem> {
        let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES };
        let document = yaml::parse_within(text, budget)?.ok_or_else(|| {
            Problem::in_file("the manifest is empty; it needs `version` and `name`")
        })?;
        validate::manifest(document, text, origin)
    }
}

fn too_large() -> Problem {
    Problem::in_file(format!("a manifest has at most {MAX_SIZE} bytes"))
}

impl Default for Manifest {
    /// One ingress on [`DEFAULT_PORT`], and no egress.
    fn default() -> Self {
        let text =
            format!("version: v1\nname: default\ningress:\n  - listen_port: {DEFAULT_PORT}\n");
        Self::parse(&text, "the default manifest").expect("the default manifest is valid")
    }
}
