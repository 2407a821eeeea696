//! The proxy's own YAML files.

use std::path::Path;

use serde::de::DeserializeOwned;
use vestibule_manifest::yaml;

use crate::error::Error;

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        Ok(yaml::parse(&yaml::read_file(path)?)?.ok_or("it is empty")?)
    };
    read().map_err(|problem| Error::File { path: path.to_owned(), problem: problem.to_string() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_file_line_and_key() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, cause) in [
            (&b"a: [b]\na: [c]"[..], "line 2: duplicate key `a`; keep one"),
            (b"a:\n- b\n-\n", "line 3: a[1]: a value is missing"),
            (b"a:\xc2\xa0[b]", "column 3 has a no-break space"),
            (b"a: [caf\xe9]", "save it as UTF-8"),
        ] {
            std::fs::write(&file, text).unwrap();
            let error = load::<BTreeMap<String, Vec<String>>>(file.path()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(error.contains(file.path().to_str().unwrap()), "{error}");
        }
    }
}
