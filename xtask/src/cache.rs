//! Where tasks keep what they download or build, outside the checkout.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub(crate) fn cache() -> Result<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".cache"));
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let cache = base.context("there is no home folder for the lab's cache")?.join("vestibule-lab");
    std::fs::create_dir_all(&cache)?;
    Ok(cache)
}
