//! Running the image's program to its end.

use std::fmt;
use std::process::Command;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use crate::error::{Context, Error};

pub(crate) struct Program(Command);

/// How the program ended.
pub(crate) struct Ending(WaitStatus);

impl Program {
    /// Each file has one item to a line, with no quoting.
    pub(crate) fn parse(cmd: &str, env: &str) -> Self {
        let mut words = cmd.split_terminator('\n');
        let mut command = Command::new(words.next().unwrap_or_default());
        let variables = env.split_terminator('\n').filter_map(|line| line.split_once('='));
        command.args(words).env_clear().envs(variables);
        Self(command)
    }

    /// Meanwhile it reaps the orphans that process 1 inherits.
    pub(crate) fn run(mut self) -> Result<Ending, Error> {
        let child = self.0.spawn().cannot(format_args!("start {:?}", self.0.get_program()))?;
        loop {
            let ended =
                retry_on_intr(|| wait(WaitOptions::empty())).cannot("wait for the program")?;
            if let Some((_, status)) = ended.filter(|&(id, _)| id == Pid::from_child(&child)) {
                return Ok(Ending(status));
            }
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.terminating_signal() {
            Some(signal) => write!(f, "the program was killed by signal {signal}"),
            None => {
                write!(f, "the program exited with status {}", self.0.exit_status().unwrap_or(0))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_passed_on_exactly() {
        let Program(command) = Program::parse("/bin/app\n\n two words\r\n", "A=b=c\nEMPTY=\n");
        assert_eq!(command.get_program(), "/bin/app");
        assert_eq!(command.get_args().collect::<Vec<_>>(), ["", " two words\r"]);
        let variables: Vec<_> =
            command.get_envs().map(|(name, value)| [name, value.unwrap()]).collect();
        assert_eq!(variables, [["A", "b=c"], ["EMPTY", ""]]);
    }
}
