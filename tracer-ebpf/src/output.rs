//! The two ring buffers. Kills have their own, so that routine records cannot crowd them out.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use tracer_common::{Key, record::Body};

use crate::{
    kernel::{Entries, add, write_record},
    shares::{SHARES, lose},
};

const RING_BYTES: u64 = 2 << 20;
/// A job that has sent this much since its last tick leaves part of each ring to quieter ones.
const BUSY_BYTES: u64 = 64 << 10;
const QUIET: u64 = BPF_RB_NO_WAKEUP as u64;
const WAKE: u64 = BPF_RB_FORCE_WAKEUP as u64;

#[map]
static KILLS: RingBuf = RingBuf::with_byte_size(RING_BYTES as u32, 0);
#[map]
static ROUTINE: RingBuf = RingBuf::with_byte_size(RING_BYTES as u32, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The last reading of a job. It may fill the ring, because it tells of the job's losses.
    Vital,
    /// Someone is waiting to read it.
    Prompt,
    /// It can wait for the next tick.
    Routine,
    /// It leaves half of the ring to the others, and is no loss if it does not fit.
    Optional,
    /// A row of an OOM's scene. It leaves half of the ring to kills.
    Scene,
    Kill,
}

/// Sends a record on behalf of a job, which may be 0, and says whether there was room.
#[inline(always)]
pub fn send<T: Body>(urgency: Urgency, job: Key, fill: impl FnOnce(&mut T)) -> bool {
    let ring = if matches!(urgency, Urgency::Scene | Urgency::Kill) { &KILLS } else { &ROUTINE };
    let is_busy = SHARES.entry(job).is_none_or(|share| {
        add(&mut share.sent, size_of::<T>() as i64);
        share.sent > BUSY_BYTES
    });
    let sixteenths = match (urgency, is_busy) {
        (Urgency::Optional | Urgency::Scene, true) => 8,
        (Urgency::Optional | Urgency::Scene, false) => 15,
        (Urgency::Vital, _) | (_, false) => 16,
        (_, true) => 14,
    };
    let waiting = ring.query(BPF_RB_AVAIL_DATA.into());
    let is_awaited = matches!(urgency, Urgency::Vital | Urgency::Prompt | Urgency::Kill);
    let wake = if is_awaited || waiting > RING_BYTES / 8 { WAKE } else { QUIET };
    let sent = waiting <= RING_BYTES / 16 * sixteenths && write_record(ring, wake, fill);
    match urgency {
        Urgency::Vital if !sent => lose(0, |losses| &mut losses.records),
        Urgency::Prompt | Urgency::Routine if !sent => lose(job, |losses| &mut losses.records),
        Urgency::Kill if !sent => lose(job, |losses| &mut losses.kills),
        _ => {}
    }
    sent
}

#[inline(always)]
pub fn is_half_full() -> bool {
    ROUTINE.query(BPF_RB_AVAIL_DATA.into()) > RING_BYTES / 2
}
