//! The seccomp filter that keeps a program from VSOCK, which would lead past the egress rules.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// The kernel's `AUDIT_ARCH_` value. Another ABI, such as i386's, has other numbers for each call.
#[cfg(target_arch = "x86_64")]
const NATIVE_ABI: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ABI: u32 = 0xc000_00b7;
/// x32's calls claim to be x86_64's, and are numbered from here.
const X32_CALLS: u32 = 0x4000_0000;

/// Offsets in `seccomp_data`. The last is the low half, which is all that the kernel reads.
const CALL: u32 = 0;
const ABI: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

const DENY: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned();

/// Fails `socket(AF_VSOCK)` and each other way to it: io_uring, which opens sockets by itself, and
/// the calls of other ABIs. A jump's two numbers are the lines to skip if true and if false.
pub(super) static FILTER: [sock_filter; 10] = [
    load(ABI),
    jump(BPF_JEQ, NATIVE_ABI, 0, 6),
    load(CALL),
    jump(BPF_JGE, X32_CALLS, 4, 0),
    jump(BPF_JEQ, number(libc::SYS_io_uring_setup), 3, 0),
    jump(BPF_JEQ, number(libc::SYS_socket), 0, 3),
    load(FIRST_ARGUMENT),
    jump(BPF_JEQ, libc::AF_VSOCK.cast_unsigned(), 0, 1),
    instruction(BPF_RET, DENY, 0, 0),
    instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
];

const fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

const fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    instruction(BPF_JMP | test, value, if_true, if_false)
}

#[expect(clippy::cast_possible_truncation, reason = "an opcode is one byte")]
const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they are below 1,000")]
const fn number(call: libc::c_long) -> u32 {
    call as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the filter as the kernel would, since no test here may open VSOCK. The lab does.
    fn is_denied(abi: u32, call: u32, argument: i32) -> bool {
        let data = [call, abi, 0, 0, argument.cast_unsigned()];
        let mut at = 0;
        let mut value = 0;
        loop {
            let sock_filter { code, jt, jf, k } = FILTER[at];
            let skip = |is_true| usize::from(if is_true { jt } else { jf });
            match u32::from(code) {
                BPF_RET => return k == DENY,
                code if code == BPF_JMP | BPF_JEQ => at += skip(value == k),
                code if code == BPF_JMP | BPF_JGE => at += skip(value >= k),
                _ => value = data[k as usize / 4],
            }
            at += 1;
        }
    }

    #[test]
    fn each_way_to_vsock_is_denied_and_nothing_else() {
        const I386: u32 = 0x4000_0003;
        const SOCKETCALL: u32 = 102;
        let socket = number(libc::SYS_socket);
        assert!(is_denied(NATIVE_ABI, socket, libc::AF_VSOCK));
        assert!(is_denied(NATIVE_ABI, X32_CALLS | socket, libc::AF_VSOCK));
        assert!(is_denied(NATIVE_ABI, number(libc::SYS_io_uring_setup), 1));
        assert!(is_denied(I386, SOCKETCALL, 1));
        assert!(!is_denied(NATIVE_ABI, socket, libc::AF_INET));
        assert!(!is_denied(NATIVE_ABI, number(libc::SYS_read), libc::AF_VSOCK));
    }
}
