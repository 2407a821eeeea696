//! The processors that enclaves run on, and what differs between them.

use std::fmt;
use std::str::FromStr;

/// An enclave's processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// Intel and AMD.
    X86_64,
    /// Graviton.
    Aarch64,
}

impl Arch {
    pub(crate) const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    /// Reads the magic number of Linux's boot protocol from the start of a kernel.
    pub(crate) fn of_kernel(start: &[u8]) -> Option<Self> {
        let has = |offset: usize, magic: &[u8]| start.get(offset..offset + 4) == Some(magic);
        let x86 = has(0x202, b"HdrS").then_some(Self::X86_64);
        x86.or(has(0x38, b"ARM\x64").then_some(Self::Aarch64))
    }

    /// What nitro-cli calls its kernel.
    pub(crate) fn kernel_name(self) -> &'static str {
        match self {
            Self::X86_64 => "bzImage",
            Self::Aarch64 => "Image",
        }
    }

    /// The options that nitro-cli gives its kernel.
    pub(crate) fn default_cmdline(self) -> String {
        let own = match self {
            Self::X86_64 => "i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd",
            Self::Aarch64 => "root=/dev/ram0",
        };
        format!("reboot=k panic=30 pci=off nomodules console=ttyS0 {own} random.trust_cpu=on")
    }

    pub(crate) fn oci_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub(crate) fn elf_machine(self) -> u64 {
        match self {
            Self::X86_64 => 62,
            Self::Aarch64 => 183,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}

/// Takes Linux's names and Docker's.
impl FromStr for Arch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let named = |arch: &Self| text == arch.to_string() || text == arch.oci_name();
        Self::ALL.into_iter().find(named).ok_or("expected x86_64 or aarch64")
    }
}
