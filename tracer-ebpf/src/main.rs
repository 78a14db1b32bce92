//! What must be read at the instant it happens. `hooks` has the programs, one file a hook.
//!
//! The probes keep to what RHEL 8.5 has: raw tracepoints, bounded loops, ring buffers, and atomic
//! adds that return nothing.
//!
//! A function marked `no_mangle` is a global function. The verifier checks it once, not at every
//! call, which is what lets long loops load. Old kernels allow it only integers as arguments,
//! and allow a chain of calls only 8 frames and 512 bytes of stack.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has no other atomic add")]

mod commands;
mod groups;
mod hooks;
mod kernel;
mod output;
mod processes;
mod sampler;
mod scene;
mod shares;
mod tracking;
mod twins;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}
