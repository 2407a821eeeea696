//! What init starts, and the two files that tell it: `/cmd` and `/env`, with one item to a line.

use crate::error::{Error, Result};
use crate::source::Config;

/// Docker's.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// `execve` refuses a longer argument or variable.
const MAX_ITEM_LEN: usize = 128 * 1024 - 1;

#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) program: String,
    arguments: Vec<String>,
    /// `NAME=VALUE`, each name once.
    variables: Vec<String>,
}

impl Launch {
    /// A `command` replaces both ENTRYPOINT and CMD. Later variables replace earlier ones.
    pub(crate) fn new(config: &Config, command: &[String], env: &[String]) -> Result<Self> {
        let mut arguments = match command {
            [] => {
                [&config.entrypoint, &config.cmd].into_iter().flatten().flatten().cloned().collect()
            }
            given => given.to_vec(),
        };
        if arguments.is_empty() {
            return Err(Error::NoProgram);
        }
        let program = arguments.remove(0);

        let mut variables = vec![format!("PATH={DEFAULT_PATH}")];
        for variable in config.env.iter().flatten().chain(env) {
            let Some(end @ 1..) = variable.find('=') else {
                return Err(Error::unpassable(variable, "a variable is NAME=VALUE"));
            };
            variables.retain(|earlier| !earlier.starts_with(&variable[..=end]));
            variables.push(variable.clone());
        }
        Ok(Self { program, arguments, variables })
    }

    pub(crate) fn path_variable(&self) -> &str {
        self.variables.iter().find_map(|item| item.strip_prefix("PATH=")).unwrap_or(DEFAULT_PATH)
    }

    pub(crate) fn cmd_file(&self) -> Result<String> {
        lines([&self.program].into_iter().chain(&self.arguments))
    }

    pub(crate) fn env_file(&self) -> Result<String> {
        lines(self.variables.iter())
    }
}

fn lines<'a>(items: impl Iterator<Item = &'a String>) -> Result<String> {
    let line = |item: &String| match item {
        _ if item.contains(['\n', '\0']) => {
            Err(Error::unpassable(item, "init takes no line break or zero byte within an item"))
        }
        _ if item.len() > MAX_ITEM_LEN => Err(Error::unpassable(item, "it is over 128 KiB")),
        _ => Ok(format!("{item}\n")),
    };
    items.map(line).collect()
}
