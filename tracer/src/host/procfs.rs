//! Reads `/proc/PID/status`, which waits for none of the process's locks.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use oomtrace_core::event::{KIB, Kinds, Memory, Process, Text};

/// A file that the kernel makes up. It claims to be empty, so `fs::read` would take it in crumbs.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    File::open(path)?.take(u64::MAX).read_to_end(&mut text)?;
    Ok(text)
}

/// The start of the id that the kernel makes up at each boot.
pub fn boot_id() -> io::Result<Text> {
    Ok(read("/proc/sys/kernel/random/boot_id")?.get(..8).unwrap_or_default().into())
}

/// Unlike the effective one, it is not root's for a user's set-user-id program.
pub fn real_uid(pid: u32) -> Option<u32> {
    Status::read(pid)?.number("Uid")?.try_into().ok()
}

/// A process and its memory. One that has ended, a zombie too, has none.
pub fn measure(pid: u32) -> Option<(Process, Memory)> {
    let status = Status::read(pid)?;
    let bytes = |field| Some(status.number(field)? * KIB);
    let kinds = Kinds {
        anon_bytes: bytes("RssAnon"),
        shmem_bytes: bytes("RssShmem"),
        cache_bytes: bytes("RssFile"),
        kernel_bytes: bytes("VmPTE"),
        swap_bytes: bytes("VmSwap"),
        ..Kinds::default()
    };
    let used_bytes = Some(kinds.anon_bytes? + kinds.shmem_bytes?);
    let process = Process { pid, name: status.field("Name")?.into(), ..Process::default() };
    Some((process, Memory { used_bytes, kinds, ..Memory::default() }))
}

/// The reserved huge pages that a process maps, in bytes.
pub fn hugetlb(pid: u32) -> Option<u64> {
    Some(Status::read(pid)?.number("HugetlbPages")? * KIB)
}

struct Status(Vec<u8>);

impl Status {
    fn read(pid: u32) -> Option<Self> {
        read(format!("/proc/{pid}/status")).ok().map(Self)
    }

    /// The kernel escapes a newline in the name, so a process cannot forge a field.
    fn field(&self, name: &str) -> Option<&[u8]> {
        let mut lines = self.0.split(|&byte| byte == b'\n');
        lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t"))
    }

    fn number(&self, name: &str) -> Option<u64> {
        str::from_utf8(self.field(name)?).ok()?.split_whitespace().next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_finds_its_own_user_and_memory() {
        let pid = std::process::id();
        assert_eq!(real_uid(pid), Some(nix::unistd::getuid().as_raw()));
        assert!(measure(pid).unwrap().1.used_bytes.unwrap() >= 4 * KIB);
    }
}
