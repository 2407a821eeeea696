//! The proxy's own YAML files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::Error;

const MAX_SIZE: u64 = 1 << 20;

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        let (mut file, mut text) = (File::open(path)?.take(MAX_SIZE + 1), String::new());
        file.read_to_string(&mut text)?;
        if file.limit() == 0 {
            return Err("it is over 1 MiB".into());
        }
        let options = serde_saphyr::options! { with_snippet: false };
        let contents: Option<T> = serde_saphyr::from_str_with_options(&text, options)?;
        Ok(contents.ok_or("it is empty")?)
    };
    read().map_err(|problem| Error::File { path: path.to_owned(), problem: problem.to_string() })
}
