//! The least that a probe on the charge path can do, which the benchmark holds the sampler against.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::PerCpuArray,
    programs::RawTracePointContext,
};

#[map]
static PAGES: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "mm_page_alloc")]
pub fn count(_: RawTracePointContext) -> i32 {
    if let Some(pages) = PAGES.get_ptr_mut(0) {
        // SAFETY: the slot is this CPU's own, and lives as long as the map.
        unsafe { *pages += 1 };
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
