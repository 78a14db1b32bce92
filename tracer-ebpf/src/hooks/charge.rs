//! The charge path. Linux has no tracepoint for a charge, so the loader attaches one of these two.

use aya_ebpf::{
    macros::{fentry, raw_tracepoint},
    programs::{FEntryContext, RawTracePointContext},
};

use crate::sampler::count;

/// `mm_page_alloc(page, order, ..)` fires for each allocation, just before it is charged.
#[raw_tracepoint]
fn on_page_alloc(context: RawTracePointContext) {
    count(1 << (context.arg::<u64>(1) & 31));
}

/// `page_counter_try_charge(counter, pages, ..)` is the charge itself, and runs once a batch.
#[fentry]
fn on_charge(context: FEntryContext) {
    count(context.arg(1));
}
