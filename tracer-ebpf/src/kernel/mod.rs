//! Reads the kernel. All the `unsafe` of the probes is in this file.
//!
//! A kernel object is its address, and is read through a helper that cannot fault. A read that
//! fails gives zero, so a null pointer leads to more null pointers and needs no check of its own.

mod files;
mod memcg;
mod task;
mod walk;

use core::{
    intrinsics::{AtomicOrdering, atomic_xadd},
    mem::MaybeUninit,
    ptr,
};

use aya_ebpf::{
    helpers::generated as helper,
    maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf},
};
use bytemuck::Pod;
pub use files::{Dentry, Mount};
pub use memcg::{MAX_DEPTH, Memcg};
pub use task::Task;
use tracer_common::{
    Config,
    layout::{Layout, Route},
    record::{Body, Header, Path},
};
pub(crate) use walk::walker;

#[unsafe(no_mangle)]
static LAYOUT: Layout = zeroed();
#[unsafe(no_mangle)]
static CONFIG: Config = zeroed();

pub const fn zeroed<T: Pod>() -> T {
    // SAFETY: any bits are a valid `Pod`.
    unsafe { core::mem::zeroed() }
}

/// Reads a value that the compiler must not assume, because the loader or another CPU sets it.
#[inline(always)]
pub fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { ptr::read_volatile(value) }
}

macro_rules! layout {
    ($($field:ident).+) => {
        u64::from($crate::kernel::fresh(&$crate::kernel::loaded_layout().$($field).+))
    };
}
use layout;

/// The offset of a member in the running kernel.
macro_rules! at {
    ($field:ident) => {
        $crate::kernel::layout!(at.$field)
    };
}
use at;

/// Whether the running kernel has what a feature needs.
macro_rules! has {
    ($feature:ident) => {
        $crate::kernel::layout!(has.$feature) != 0
    };
}
use has;

/// The address of a member that may be behind a pointer.
#[inline(always)]
fn follow(object: u64, route: &Route) -> u64 {
    let holder = if fresh(&route.pointers) == 0 {
        object
    } else {
        read(object + u64::from(fresh(&route.pointer)))
    };
    holder + u64::from(fresh(&route.offset))
}

#[inline(always)]
fn loaded_layout() -> &'static Layout {
    &LAYOUT
}

/// Read its fields through [`fresh`].
#[inline(always)]
pub fn config() -> &'static Config {
    &CONFIG
}

#[inline(always)]
pub fn pages_to_bytes(pages: u64) -> u64 {
    pages << (fresh(&CONFIG.page_shift) & 63)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helper::bpf_ktime_get_boot_ns() }
}

#[inline(always)]
fn current_task() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helper::bpf_get_current_task() }
}

#[inline(always)]
fn read<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeroes if it fails, and any bits are valid.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

#[inline(always)]
fn read_into(to: &mut [u8], address: u64) {
    // SAFETY: the helper writes no more than the slice's length.
    unsafe { helper::bpf_probe_read_kernel(to.as_mut_ptr().cast(), to.len() as u32, address as _) };
}

/// Copies a large value with one call, where the compiler would emit a loop.
#[inline(always)]
pub fn copy<T: Pod>(to: &mut T, from: &T) {
    read_into(bytemuck::bytes_of_mut(to), ptr::from_ref(from) as u64);
}

/// Reads at most `len` bytes of the current process's memory, and says whether they were there.
#[inline(always)]
pub fn read_user<const N: usize>(to: &mut [u8; N], address: u64, len: u64) -> bool {
    // The verifier must see the bound on the very register that the helper gets.
    let len = fresh(&len).min(N as u64);
    // SAFETY: the helper writes no more than `N` bytes.
    unsafe { helper::bpf_probe_read_user(to.as_mut_ptr().cast(), len as u32, address as _) == 0 }
}

/// Reads a C string, cut to fit, and returns its length with the NUL.
#[inline(always)]
fn read_str(to: &mut [u8], address: u64) -> i64 {
    // SAFETY: the helper writes no more than the slice's length.
    unsafe {
        helper::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    }
}

/// Appends the C string at `name` to a path, and says whether it fitted.
#[inline(always)]
fn push_name<const N: usize>(path: &mut Path<N>, name: u64) -> bool {
    let (longest, len) = (N / 3, fresh(&path.len) as usize);
    if len > N - longest {
        return false;
    }
    let added = read_str(&mut path.names[len..len + longest], name);
    path.len += added as u32;
    added > 0 && added < longest as i64
}

/// Adds to a counter that other CPUs add to.
#[inline(always)]
pub fn add<T: Counter>(counter: &mut T, amount: i64) {
    // SAFETY: a `Counter` is an aligned 64-bit integer.
    unsafe {
        atomic_xadd::<i64, i64, { AtomicOrdering::Relaxed }>(ptr::from_mut(counter).cast(), amount)
    };
}

pub trait Counter {}
impl Counter for i64 {}
impl Counter for u64 {}

/// A map whose values are changed in place.
pub trait Entries<K, V> {
    fn pointer(&self, key: &K) -> Option<*mut V>;

    /// Other CPUs may write the value too. Each field is an integer, valid whatever they write.
    #[inline(always)]
    fn entry(&self, key: K) -> Option<&'static mut V> {
        // SAFETY: every map here is preallocated, so the memory outlives even a removed entry.
        self.pointer(&key).map(|value| unsafe { &mut *value })
    }
}

impl<K, V: Pod> Entries<K, V> for HashMap<K, V> {
    #[inline(always)]
    fn pointer(&self, key: &K) -> Option<*mut V> {
        self.get_ptr_mut(key)
    }
}

impl<K, V: Pod> Entries<K, V> for LruHashMap<K, V> {
    #[inline(always)]
    fn pointer(&self, key: &K) -> Option<*mut V> {
        self.get_ptr_mut(key)
    }
}

impl<V: Pod> Entries<u32, V> for Array<V> {
    #[inline(always)]
    fn pointer(&self, index: &u32) -> Option<*mut V> {
        self.get_ptr_mut(*index)
    }
}

impl<V: Pod> Entries<u32, V> for PerCpuArray<V> {
    #[inline(always)]
    fn pointer(&self, index: &u32) -> Option<*mut V> {
        self.get_ptr_mut(*index)
    }
}

/// Writes one record in place, and says whether there was room. `fill` must set every field.
#[inline(always)]
pub fn write_record<T: Body>(ring: &RingBuf, flags: u64, fill: impl FnOnce(&mut T)) -> bool {
    #[repr(C)]
    struct Record<T>(Header, T);

    let Some(mut slot) = ring.reserve::<Record<T>>(0) else { return false };
    // SAFETY: the ring's pages start out zeroed, and any bits are a valid `Pod`.
    let Record(header, body) = unsafe { slot.assume_init_mut() };
    *header = Header { kind: T::KIND, time: now() };
    fill(body);
    slot.submit(flags);
    true
}
