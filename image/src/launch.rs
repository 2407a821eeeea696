//! What init starts, and the two files that tell it: `/cmd` and `/env`, with one item to a line.

use std::collections::BTreeMap;

use crate::error::{Error, ErrorKind, Result};
use crate::source::Config;

/// Docker's.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// `execve` refuses a longer argument or variable.
const MAX_ITEM_LEN: usize = 128 * 1024 - 1;

#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) program: String,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Launch {
    /// A `command` replaces both ENTRYPOINT and CMD. Later variables replace earlier ones.
    pub(crate) fn new(config: &Config, command: &[String], env: &[String]) -> Result<Self> {
        // `ENTRYPOINT [""]` is how a Dockerfile clears the one that it inherits.
        let entrypoint = config.entrypoint.as_ref().filter(|words| **words != [""]);
        let mut arguments = match command {
            [] => entrypoint.into_iter().chain(&config.cmd).flatten().cloned().collect(),
            given => given.to_vec(),
        };
        if arguments.is_empty() {
            return Err(ErrorKind::NoProgram.into());
        }
        let program = arguments.remove(0);

        let mut variables = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
        for variable in config.env.iter().flatten().chain(env) {
            let Some((name, value)) = variable.split_once('=').filter(|(name, _)| !name.is_empty())
            else {
                return Err(Error::unpassable(variable, "a variable is NAME=VALUE"));
            };
            variables.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self { program, arguments, variables })
    }

    /// Has `supervisor` start the program.
    pub(crate) fn put_under(&mut self, supervisor: &str, options: Vec<String>) {
        let program = std::mem::replace(&mut self.program, supervisor.to_owned());
        self.arguments.splice(..0, options.into_iter().chain(["--".to_owned(), program]));
    }

    pub(crate) fn path_variable(&self) -> &str {
        &self.variables["PATH"]
    }

    pub(crate) fn cmd_file(&self) -> Result<String> {
        lines([&self.program].into_iter().chain(&self.arguments).cloned())
    }

    pub(crate) fn env_file(&self) -> Result<String> {
        lines(self.variables.iter().map(|(name, value)| format!("{name}={value}")))
    }
}

fn lines(items: impl Iterator<Item = String>) -> Result<String> {
    let line = |item: String| match item.as_str() {
        _ if item.contains(['\n', '\0']) => {
            Err(Error::unpassable(&item, "init takes no line break or zero byte within an item"))
        }
        _ if item.len() > MAX_ITEM_LEN => Err(Error::unpassable(&item, "it is over 128 KiB")),
        _ => Ok(format!("{item}\n")),
    };
    items.map(line).collect()
}
