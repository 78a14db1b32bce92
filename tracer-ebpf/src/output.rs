//! The two ring buffers. Kills have their own, so that routine records cannot crowd them out.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, RingBuf},
};
use tracer_common::{Losses, record::Body};

use crate::kernel::{Entries, add, write_record};

const RING_BYTES: u64 = 2 << 20;
const QUIET: u64 = BPF_RB_NO_WAKEUP as u64;
const WAKE: u64 = BPF_RB_FORCE_WAKEUP as u64;

#[map]
static KILLS: RingBuf = RingBuf::with_byte_size(RING_BYTES as u32, 0);
#[map]
static ROUTINE: RingBuf = RingBuf::with_byte_size(RING_BYTES as u32, 0);
#[map]
static LOSSES: Array<Losses> = Array::with_max_entries(1, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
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

/// Sends a record, and says whether there was room.
#[inline(always)]
pub fn send<T: Body>(urgency: Urgency, fill: impl FnOnce(&mut T)) -> bool {
    let ring = if matches!(urgency, Urgency::Scene | Urgency::Kill) { &KILLS } else { &ROUTINE };
    let waiting = ring.query(BPF_RB_AVAIL_DATA.into());
    if matches!(urgency, Urgency::Optional | Urgency::Scene) && waiting > RING_BYTES / 2 {
        return false;
    }
    let wake = matches!(urgency, Urgency::Prompt | Urgency::Kill) || waiting > RING_BYTES / 8;
    let sent = write_record(ring, if wake { WAKE } else { QUIET }, fill);
    match urgency {
        Urgency::Prompt | Urgency::Routine if !sent => lose(|losses| &mut losses.records),
        Urgency::Kill if !sent => lose(|losses| &mut losses.kills),
        _ => {}
    }
    sent
}

#[inline(always)]
pub fn is_half_full() -> bool {
    ROUTINE.query(BPF_RB_AVAIL_DATA.into()) > RING_BYTES / 2
}

#[inline(always)]
pub fn lose(counter: impl FnOnce(&mut Losses) -> &mut u64) {
    if let Some(losses) = LOSSES.entry(0) {
        add(counter(losses), 1);
    }
}
