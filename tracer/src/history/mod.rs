//! Where events rest and are found again: the store, the export folder, and logs of every kind.

pub mod export;
mod input;
pub mod job_output;
pub mod kernel_log;
pub mod logs;
pub mod query;
mod redact;
pub mod store;
#[cfg(test)]
pub mod testing;

pub const ROOT: u32 = 0;
