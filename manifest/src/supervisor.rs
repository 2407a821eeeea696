//! The supervisor's command line. An image holds it, so the builder and the launcher read it too.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use tracing::level_filters::LevelFilter;

/// Where an image has the supervisor.
pub const IMAGE_PATH: &str = "/sbin/vestibule-init";

/// Both inits mount an empty, `noexec` file system on each of these. The supervisor takes it off
/// again, so that the program has the image's own folders, as in a container.
pub const UNCOVERED: [&str; 2] = ["/run", "/tmp"];

/// Runs any program in an AWS Nitro Enclave, with the manifest's ingress and egress.
///
/// With no arguments, as process 1 of an image from `vestibule-image`, it boots the enclave instead.
#[derive(Debug, Parser)]
#[command(
    name = "vestibule-init",
    version,
    args_override_self = true,
    after_help = "Exit status: the program's, 128 plus the signal that killed it, or 2 if it did not start."
)]
pub struct Options {
    /// The manifest
    #[arg(long, value_name = "FILE", default_value = crate::IMAGE_PATH)]
    pub manifest: PathBuf,
    /// Run without Nitro, in namespaces of its own, with sockets and a simulated NSM in DIR
    #[arg(long, value_name = "DIR")]
    pub simulate: Option<PathBuf>,
    /// Use real VSOCK with a simulated NSM in DIR; only in a guest of `cargo xtask lab`
    #[arg(long, value_name = "DIR", conflicts_with = "simulate", hide = true)]
    pub lab: Option<PathBuf>,
    /// The CID to listen on [default: any, or 16 in simulation]
    #[arg(long, value_name = "N")]
    pub cid: Option<u32>,
    /// Run the program as this user and these groups, which keeps it from /dev/nsm and from VSOCK
    #[arg(long, value_name = "UID:GID[,GID...]")]
    pub user: Option<User>,
    /// Start the program in this folder
    #[arg(long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
    /// How long a drain waits for open connections before the program gets SIGTERM
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// The most that one system call writes toward VSOCK [default: 28672]
    #[arg(long, value_name = "BYTES", value_parser = RangedU64ValueParser::<usize>::new().range(512..))]
    pub write_cap: Option<usize>,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

impl Options {
    /// Reads a command line that begins with the supervisor's name. An error is one line.
    pub fn read(words: impl IntoIterator<Item: Into<OsString> + Clone>) -> Result<Self, String> {
        Self::try_parse_from(words).map_err(|error| match error.use_stderr() {
            true => {
                let text = error.to_string();
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
                let lines = lines.filter(|line| !line.starts_with("tip: to pass"));
                let reason = lines.take_while(|line| {
                    !["Usage", "For more"].iter().any(|end| line.starts_with(end))
                });
                Vec::from_iter(reason).join("; ").trim_start_matches("error: ").to_owned()
            }
            false => "it would only print its help or its version".to_owned(),
        })
    }

    /// Whether the program is to run without root, and be kept from what root could do.
    pub fn confines_program(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.id != 0)
    }
}

/// Whom a program runs as. The default is root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// The user's id.
    pub id: u32,
    /// The id of the user's own group.
    pub group: u32,
    /// The ids of the supplementary groups.
    pub other_groups: Vec<u32>,
}

impl User {
    /// Which of a file's bits `rwx` apply, given its owner, its group and its mode.
    pub fn rights(&self, owner: u32, group: u32, mode: u32) -> u32 {
        let is_member = self.group == group || self.other_groups.contains(&group);
        match self.id {
            0 => 0o7,
            id if id == owner => mode >> 6 & 0o7,
            _ if is_member => mode >> 3 & 0o7,
            _ => mode & 0o7,
        }
    }
}

impl FromStr for User {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // To the kernel, the largest number means "leave it as it is", and so root.
        let number = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
        let parse = |(id, groups): (&str, &str)| {
            let mut groups = groups.split(',').map(number);
            let group = groups.next()??;
            Some(Self { id: number(id)?, group, other_groups: groups.collect::<Option<_>>()? })
        };
        text.split_once(':').and_then(parse).ok_or("write two numbers, such as 1000:1000")
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.group)?;
        self.other_groups.iter().try_for_each(|group| write!(f, ",{group}"))
    }
}
