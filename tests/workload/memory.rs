//! Mappings whose pages arrive and leave exactly when asked.

use std::{ffi::c_void, fs::File, ptr::NonNull};

use anyhow::Result;
use nix::{
    errno::Errno,
    libc,
    sys::mman::{self, MapFlags, MmapAdvise, ProtFlags},
    unistd::{SysconfVar, sysconf},
};

pub const MIB: usize = 1 << 20;
/// No platform has smaller pages.
const PAGE: usize = 4096;

/// As much as one page of 8-byte entries maps: 2 MiB with pages of 4 KiB, and 32 MiB with 16 KiB.
fn huge_page() -> usize {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("there is a page size");
    (page * page / 8) as usize
}

/// As `numactl --membind` does.
pub fn bind_to_numa_node(node: u32) -> Result<()> {
    let (nodes, bits): (libc::c_ulong, libc::c_ulong) = (1 << node, libc::c_ulong::BITS.into());
    // SAFETY: the mask is as long as the call is told.
    let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &nodes, bits) };
    Errno::result(result)?;
    Ok(())
}

pub struct Region {
    mapping: NonNull<c_void>,
    mapped: usize,
    /// From the start of the mapping to the part in use, which a huge page can back.
    skipped: usize,
    length: usize,
}

// SAFETY: nothing depends on what a region holds, and only `drop` unmaps it.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(mib: usize) -> Result<Self> {
        let (length, mapped) = (mib * MIB, mib * MIB + huge_page());
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks an address that nothing uses.
        let mapping = unsafe { mman::mmap_anonymous(None, mapped.try_into()?, access, flags) }?;
        let skipped = mapping.addr().get().next_multiple_of(huge_page()) - mapping.addr().get();
        let region = Self { mapping, mapped, skipped, length };
        // The same on every kernel, whatever its default.
        region.advise(MmapAdvise::MADV_NOHUGEPAGE)?;
        Ok(region)
    }

    /// Memory that its forks would share, and that is in no file.
    pub fn shared(mib: usize) -> Result<Self> {
        let (length, access) = (mib * MIB, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: the kernel picks an address that nothing uses.
        let mapping = unsafe {
            mman::mmap_anonymous(None, length.try_into()?, access, MapFlags::MAP_SHARED)
        }?;
        Ok(Self { mapping, mapped: length, skipped: 0, length })
    }

    /// From the node's reserved pool of huge pages.
    pub fn from_pool(mib: usize) -> Result<Self> {
        let length = mib * MIB;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_HUGETLB;
        // SAFETY: the kernel picks an address that nothing uses.
        let mapping = unsafe { mman::mmap_anonymous(None, length.try_into()?, access, flags) }?;
        Ok(Self { mapping, mapped: length, skipped: 0, length })
    }

    pub fn of_file(path: &str) -> Result<Self> {
        let file = File::open(path)?;
        let length: usize = file.metadata()?.len().try_into()?;
        let (access, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: the kernel picks an address that nothing uses.
        let mapping = unsafe { mman::mmap(None, length.try_into()?, access, flags, file, 0) }?;
        let region = Self { mapping, mapped: length, skipped: 0, length };
        // Linux 7.2's khugepaged replaces a file's locked pages with huge ones that are not locked.
        region.advise(MmapAdvise::MADV_NOHUGEPAGE)?;
        Ok(region)
    }

    pub fn touch(&self) {
        self.write_every(PAGE);
    }

    pub fn touched(self) -> Self {
        self.touch();
        self
    }

    /// Three quarters of each page are random, so that compression gains little.
    pub fn noisy(self) -> Self {
        for offset in (0..self.length).step_by(8).filter(|offset| offset % PAGE < PAGE / 4 * 3) {
            // SAFETY: the offset is within the mapping, and aligned.
            unsafe { self.at(offset).cast::<u64>().write_volatile(fastrand::u64(..)) };
        }
        self
    }

    pub fn locked(self) -> Result<Self> {
        // SAFETY: the range is within the mapping.
        unsafe { mman::mlock(self.at(0), self.length) }?;
        Ok(self)
    }

    /// One small page in each huge page's range, for khugepaged to fill out.
    pub fn sparse(self) -> Result<Self> {
        self.write_every(huge_page());
        self.advise(MmapAdvise::MADV_HUGEPAGE)?;
        Ok(self)
    }

    /// Reading maps the shared page of zeroes, so this costs page tables and nothing else.
    pub fn mapped_thinly(self) -> Self {
        for offset in (0..self.length).step_by(huge_page()) {
            // SAFETY: the offset is within the mapping.
            unsafe { self.at(offset).cast::<u8>().read_volatile() };
        }
        self
    }

    /// Reads so many times as many pages as it has, each at random.
    pub fn look_up(&self, times: usize) {
        for _ in 0..times * self.length / PAGE {
            // SAFETY: the offset is within the mapping.
            unsafe { self.at(fastrand::usize(..self.length)).cast::<u8>().read_volatile() };
        }
    }

    /// Gives back the second half of each huge page.
    pub fn punch(&self) -> Result<()> {
        // Or khugepaged would fill them out again.
        self.advise(MmapAdvise::MADV_NOHUGEPAGE)?;
        let half = huge_page() / 2;
        (half..self.length)
            .step_by(huge_page())
            .try_for_each(|offset| self.advise_part(offset, half, MmapAdvise::MADV_DONTNEED))
    }

    pub fn advise(&self, advice: MmapAdvise) -> Result<()> {
        self.advise_part(0, self.length, advice)
    }

    fn advise_part(&self, offset: usize, length: usize, advice: MmapAdvise) -> Result<()> {
        // SAFETY: the range is within the mapping, and nothing depends on what it holds.
        Ok(unsafe { mman::madvise(self.at(offset), length, advice) }?)
    }

    fn write_every(&self, stride: usize) {
        for offset in (0..self.length).step_by(stride) {
            // SAFETY: the offset is within the mapping.
            unsafe { self.at(offset).cast::<u8>().write_volatile(1) };
        }
    }

    fn at(&self, offset: usize) -> NonNull<c_void> {
        self.mapping.map_addr(|start| start.saturating_add(self.skipped + offset))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region owns the mapping, and lends out no reference into it.
        let _ = unsafe { mman::munmap(self.mapping, self.mapped) };
    }
}
