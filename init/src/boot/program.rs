//! Running the image's program to its end.

use std::process::Command;

use vestibule_transport::protocol::control::Exit;

use crate::error::{BoxError, cannot};
use crate::reaper::reap_until;

/// Meanwhile it reaps the orphans that process 1 inherits.
pub(super) fn run(mut command: Command) -> Result<Exit, BoxError> {
    let child =
        command.spawn().map_err(cannot(format_args!("start {:?}", command.get_program())))?;
    reap_until(&child).map_err(cannot("wait for the program"))
}

/// Each file has one item to a line, with no quoting.
pub(super) fn parse(cmd: &str, env: &str) -> Command {
    let mut words = cmd.split_terminator('\n');
    let mut command = Command::new(words.next().unwrap_or_default());
    let variables = env.split_terminator('\n').filter_map(|line| line.split_once('='));
    command.args(words).env_clear().envs(variables);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_passed_on_exactly() {
        let command = parse("/bin/app\n\n two words\r\n", "A=b=c\nEMPTY=\n");
        assert_eq!(command.get_program(), "/bin/app");
        assert_eq!(command.get_args().collect::<Vec<_>>(), ["", " two words\r"]);
        let variables: Vec<_> =
            command.get_envs().map(|(name, value)| [name, value.unwrap()]).collect();
        assert_eq!(variables, [["A", "b=c"], ["EMPTY", ""]]);
    }
}
