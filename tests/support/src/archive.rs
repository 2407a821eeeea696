//! A container image as `docker save` writes it, made with tar.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::client::sha256;
use crate::process::{output, shell};

/// Turns `layer.tar` of `folder` into `image.tar`. `settings` is the JSON of its `USER`, `CMD` and the like.
pub fn docker_save(folder: &Path, settings: &str) -> Result<()> {
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let digest = sha256(&fs::read(folder.join("layer.tar"))?);
    let layers = format!(r#"{{"type": "layers", "diff_ids": ["sha256:{digest}"]}}"#);
    let config = format!(
        r#"{{"os": "linux", "architecture": "{processor}", "config": {settings}, "rootfs": {layers}}}"#
    );
    fs::write(folder.join("config.json"), config)?;
    let manifest = r#"[{"Config": "config.json", "Layers": ["layer.tar"]}]"#;
    fs::write(folder.join("manifest.json"), manifest)?;
    let script = "tar --remove-files -cf image.tar manifest.json config.json layer.tar";
    output(shell(script).current_dir(folder)).map(drop)
}
