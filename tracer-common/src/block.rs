//! Follows the block of memory that a process is filling.
//!
//! A program maps a block whole and then touches it page by page. So the part of its private
//! writable mappings that is untouched jumps up, and then falls as the process grows. After a
//! reserve, such as a BLAS buffer, it stays up while the process grows elsewhere.

use bytemuck::{Pod, Zeroable};

/// Allocators take smaller pieces than this ahead of need all the time.
const JUMP: i64 = 8 << 20;
/// Two samples' worth. Less growth than this does not show where it went.
const NOISE: i64 = 2 << 20;
/// OpenBLAS maps this much at a thread's first call, which often comes in the middle of a block.
const BLAS_BUFFER: i64 = 128 << 20;
/// Less CPU time than this is too few ticks to compare.
const TELLING_NS: u64 = 40_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Block {
    /// What was untouched at the last sample, before the jump, and just after it.
    untouched: i64,
    floor: i64,
    top: i64,
    /// What was touched at the last sample, and at the jump.
    touched: i64,
    touched_at_jump: i64,
    threads: u64,
    times_at_jump: Times,
    /// 1 if it fills as the program computes. In a sweep, most of the time goes on page faults.
    pub is_gradual: u64,
}

/// A thread's CPU time in nanoseconds, which the kernel counts in ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Times {
    pub tid: u64,
    pub user: u64,
    pub system: u64,
}

impl Block {
    /// Takes a sample of the bytes that are mapped and touched. A fork begins with its parent's.
    #[inline(always)]
    pub fn observe(&mut self, mapped: u64, touched: u64, threads: u32, times: Times) {
        let untouched = mapped as i64 - touched as i64;
        let jump = untouched - self.untouched;
        // New threads come with stacks and buffers that are seldom filled.
        let is_for_threads = jump > 0 && u64::from(threads) > self.threads.max(1);
        let is_for_blas = (jump - BLAS_BUFFER).abs() <= NOISE && self.outlook().0 > 0;
        if is_for_threads || is_for_blas {
            (self.floor, self.top) = (self.floor + jump, self.top + jump);
        } else if jump >= JUMP {
            let filled = self.top - self.untouched;
            if filled < NOISE || !self.is_being_filled() {
                self.floor = self.untouched;
            }
            (self.top, self.touched_at_jump) = (untouched, touched as i64);
            (self.times_at_jump, self.is_gradual) = (times, 0);
        } else if times.tid == self.times_at_jump.tid {
            let Times { user, system, .. } = self.times_at_jump;
            self.is_gradual = (times.user - user > TELLING_NS.max(times.system - system)).into();
        }
        self.floor = self.floor.min(untouched);
        (self.untouched, self.touched, self.threads) = (untouched, touched as i64, threads.into());
    }

    /// For a process whose past is not known, so that nothing it has mapped passes for a block.
    #[inline(always)]
    pub fn begin_with(&mut self, mapped: u64, touched: u64) {
        let (untouched, touched) = (mapped as i64 - touched as i64, touched as i64);
        (self.untouched, self.floor, self.top) = (untouched, untouched, untouched);
        (self.touched, self.touched_at_jump) = (touched, touched);
    }

    /// The size of the block that is being filled and how much of it is still untouched, or zeroes.
    #[inline(always)]
    pub fn outlook(&self) -> (u64, u64) {
        let (size, left) = (self.top - self.floor, self.untouched.min(self.top) - self.floor);
        if size >= JUMP && left >= NOISE && self.is_being_filled() {
            (size as u64, left as u64)
        } else {
            (0, 0)
        }
    }

    /// Whether at least half of the growth since the jump has gone into the block.
    #[inline(always)]
    fn is_being_filled(&self) -> bool {
        let growth = self.touched - self.touched_at_jump;
        growth <= NOISE || 2 * (self.top - self.untouched) >= growth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step maps so many MiB with so many threads, and then touches so many MiB.
    fn outlook(steps: &[(u64, u32, u64)]) -> (u64, u64) {
        let (mut block, mut mapped, mut touched) = (Block::default(), 0, 0);
        for &(maps, threads, touches) in steps {
            mapped += maps;
            for _ in 0..touches {
                touched += 1;
                block.observe(mapped << 20, touched << 20, threads, Times::default());
            }
        }
        let (size, left) = block.outlook();
        (size >> 20, left >> 20)
    }

    const SMALL: [(u64, u32, u64); 20] = [(1, 1, 1); 20];

    #[test]
    fn a_block_that_is_being_filled_shows_with_what_is_left_of_it() {
        assert_eq!(outlook(&[&SMALL[..], &[(600, 1, 100)]].concat()), (599, 500));
        assert_eq!(outlook(&[(300, 1, 50), (200, 1, 10)]), (449, 440));
        assert_eq!(outlook(&[(100, 1, 100), (1, 1, 1)]), (0, 0));
    }

    #[test]
    fn a_block_is_gradual_if_the_program_computes_more_than_it_faults() {
        let is_gradual = |user_ms: u64, system_ms: u64| {
            let mut block = Block::default();
            for mib in 0..100 {
                let times = Times {
                    tid: 7,
                    user: mib * user_ms * 1_000_000,
                    system: mib * system_ms * 1_000_000,
                };
                block.observe(600 << 20, mib << 20, 1, times);
            }
            block.is_gradual
        };
        assert_eq!([is_gradual(5, 1), is_gradual(1, 2), is_gradual(0, 0)], [1, 0, 0]);
    }

    #[test]
    fn a_reserve_and_the_stacks_of_threads_are_left_out() {
        let reserve = [&[(128, 1, 1)], &SMALL[..]].concat();
        assert_eq!(outlook(&reserve), (0, 0));
        assert_eq!(outlook(&[&reserve[..], &[(600, 1, 100)]].concat()), (599, 500));
        assert_eq!(outlook(&[(600, 1, 100), (513, 65, 1)]).1, 500);
        assert_eq!(outlook(&[(600, 1, 100), (128, 1, 1)]).1, 500);
    }
}
