//! Reads the output of `strace -f`.

/// One system call.
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) line: &'a str,
}

impl<'a> Call<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (process, rest) = line.split_once(' ')?;
        process.parse::<u32>().ok()?;
        let (name, _) = rest.trim_start().split_once('(')?;
        (!name.is_empty() && name.chars().all(is_in_name)).then_some(Self { name, line })
    }

    pub(super) fn mentions(&self, word: &str) -> bool {
        self.words().any(|each| each == word)
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &'a str> {
        self.line.split(|character| !is_in_name(character))
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
