//! Catches the signals that are meant for the command.

use anyhow::Result;
use nix::{
    libc::SI_KERNEL,
    sys::{
        signal::{
            SigSet, SigmaskHow,
            Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
        },
        signalfd::{SfdFlags, SignalFd},
    },
};
use tokio::io::unix::AsyncFd;

use crate::host::wait::watch_readable;

const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Unlike tokio's signal streams, a signalfd tells who sent a signal, and it leaves one that
/// `nohup` ignores ignored for the command.
pub struct Signals {
    queue: AsyncFd<SignalFd>,
    old_mask: SigSet,
}

impl Signals {
    /// They stay blocked to the end, so that a second Ctrl-C cannot cut the clean-up short.
    pub fn catch() -> Result<Self> {
        let mask = SigSet::from_iter(PASSED_ON);
        let old_mask = mask.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue: watch_readable(queue)?, old_mask })
    }

    pub fn old_mask(&self) -> SigSet {
        self.old_mask
    }

    /// The next signal that the command has not had already.
    pub async fn next(&self) -> Result<Signal> {
        loop {
            let mut ready = self.queue.readable().await?;
            let Some(info) = self.queue.get_ref().read_signal()? else {
                ready.clear_ready();
                continue;
            };
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            // The terminal sends what is typed to the whole foreground process group.
            if !(info.ssi_code == SI_KERNEL && matches!(signal, SIGINT | SIGQUIT)) {
                return Ok(signal);
            }
        }
    }
}
