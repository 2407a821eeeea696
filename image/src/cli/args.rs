//! The command line.

use std::path::PathBuf;

use clap::{ArgGroup, Parser, Subcommand};

use crate::{Arch, Boot};

/// Builds and measures AWS Nitro Enclaves images, reproducibly and without Docker.
#[derive(Parser)]
#[command(
    name = "vestibule-image",
    version,
    after_help = "Exit status: 0 done, 1 refused or failed, 2 unusable arguments or input."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print the PCRs as nitro-cli's JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Show no progress
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write an image and a policy that accepts it, and print its PCRs
    Build(Box<Build>),
    /// Check an image, and print its PCRs
    Measure {
        /// An enclave image (EIF), from this program or from nitro-cli
        file: PathBuf,
    },
    /// Print a policy that accepts an image, with the settings that it is launched with
    Policy {
        /// An enclave image (EIF)
        file: PathBuf,
        /// The values of its manifest's `settings`, as NAME=VALUE lines; secrets may be left out
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("boot").args(["kernel", "nitro_cli"]).required(true))]
pub(crate) struct Build {
    /// The enclave's files: a directory, or an OCI or `docker save` archive
    #[arg(long, value_name = "DIR|ARCHIVE")]
    pub(crate) rootfs: PathBuf,
    /// The manifest, which becomes /etc/enclaver/enclaver.yaml
    #[arg(long, value_name = "FILE")]
    pub(crate) manifest: PathBuf,
    /// The image to write
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: PathBuf,
    /// The policy to write [default: the output without .eif, then .policy.yaml]
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// Set a variable for the program; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub(crate) env: Vec<String>,
    /// Run the program under vestibule-init's supervisor [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    pub(crate) supervise: Option<Option<PathBuf>>,
    /// Pass an option to the supervisor, such as --user=1000:1000; may be repeated
    #[arg(long, value_name = "OPTION", requires = "supervise", allow_hyphen_values = true)]
    pub(crate) supervisor_option: Vec<String>,
    /// The program and its arguments [default: the archive's ENTRYPOINT, then its CMD]
    #[arg(last = true, value_name = "PROGRAM")]
    pub(crate) command: Vec<String>,

    /// Take AWS's kernel, command line, init and nsm.ko from nitro-cli's blobs, installed or in DIR
    #[arg(long, value_name = "DIR", num_args = 0..=1, help_heading = "Boot")]
    #[arg(default_missing_value = Boot::NITRO_CLI_BLOBS)]
    pub(crate) nitro_cli: Option<PathBuf>,
    /// A bzImage for x86_64, or an Image for aarch64
    #[arg(long, value_name = "FILE", help_heading = "Boot")]
    pub(crate) kernel: Option<PathBuf>,
    /// Process 1 [default: AWS's with --nitro-cli, or else the vestibule-init beside this program]
    #[arg(long, value_name = "FILE", help_heading = "Boot")]
    pub(crate) init: Option<PathBuf>,
    /// A kernel module; repeat it in the order in which to load them
    #[arg(long, value_name = "FILE", conflicts_with = "nitro_cli", help_heading = "Boot")]
    pub(crate) module: Vec<PathBuf>,
    /// The kernel's command line [default: nitro-cli's]
    #[arg(long, value_name = "TEXT", help_heading = "Boot")]
    pub(crate) cmdline: Option<String>,
    /// x86_64 or aarch64 [default: the kernel's]
    #[arg(long, help_heading = "Boot")]
    pub(crate) arch: Option<Arch>,

    /// Sign the image with this P-384 key, in PEM
    #[arg(long, value_name = "FILE", requires = "signing_certificate", help_heading = "Signing")]
    pub(crate) private_key: Option<PathBuf>,
    /// The key's certificate, in PEM, which PCR8 measures
    #[arg(long, value_name = "FILE", requires = "private_key", help_heading = "Signing")]
    pub(crate) signing_certificate: Option<PathBuf>,
}
