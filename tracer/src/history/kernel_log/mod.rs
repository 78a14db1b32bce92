//! Reads kills out of the kernel's log, as `dmesg`, `journalctl`, syslog or `/dev/kmsg` give it.
//!
//! `prefix` bares the kernel's words, `entry` reads a line of them, `report` collects the lines of
//! one OOM, and `scene` makes the events.

mod counters;
mod entry;
mod prefix;
mod report;
mod scene;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fs::File,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use entry::Entry;
use jiff::Timestamp;
use memchr::memmem::find;
use nix::{libc::O_NONBLOCK, time::ClockId};
use oomtrace_core::event::{Action, Event, Host, Source, Text};
use prefix::{Line, Stamp};
use report::Report;

use crate::{
    history::input,
    host::{self, Stamper},
};

/// A log with more kills, or with OOMs on more hosts, is refused.
pub const MAX_KILLS: usize = 50_000;

/// The kernel's own lines are shorter, even with a prefix and escapes.
const MAX_LINE_BYTES: usize = 8 << 10;

/// An `oom_kill` for each process that the log says was killed, in the log's order. See
/// `oomtrace.log_stamp` for their times.
pub fn read(log: impl Read) -> Result<Vec<Event>> {
    Reader::default().read(log)
}

/// The kills that this machine's kernel still has in its log, each with its true time.
pub fn of_this_boot() -> Result<Vec<Event>> {
    let records = kmsg().context("cannot read /dev/kmsg")?;
    let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now()?);
    let boot = Some(Timestamp::now() - uptime);
    Reader { boot, host: host::local().name, ..Reader::default() }.read(&*records)
}

fn kmsg() -> std::io::Result<Vec<u8>> {
    let mut device = File::options().read(true).custom_flags(O_NONBLOCK).open("/dev/kmsg")?;
    // A read gives one record, and fails if that does not fit.
    let (mut records, mut record) = (Vec::new(), [0; MAX_LINE_BYTES]);
    loop {
        match device.read(&mut record) {
            Ok(0) => return Ok(records),
            Ok(length) => records.extend(&record[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(records),
            // The next record was overwritten meanwhile.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
    }
}

#[derive(Default)]
struct Reader {
    boot: Option<Timestamp>,
    /// The host of the last line that named one.
    host: Text,
    /// The last line, kept back because a mail program may have wrapped it.
    held: Option<Held>,
    position: u64,
    /// A central log mixes the lines of many hosts.
    reports: HashMap<Text, Report>,
    /// A group kill can name a process twice, and two logs can have been joined.
    killed: HashMap<(Text, u32, Text), Vec<Stamp>>,
    events: Vec<(u64, Event)>,
}

struct Held {
    text: String,
    stamp: Stamp,
    has_prefix: bool,
}

impl Reader {
    fn read(mut self, log: impl Read) -> Result<Vec<Event>> {
        // Most of a syslog is far from any OOM. A block of it is read only if it has a clue, comes
        // just before one that has, or may go on with a report.
        let (mut passed, mut may_go_on) = (Vec::new(), false);
        input::blocks(log, |block| {
            let has_clue =
                ["oom-kill", "Kill"].iter().any(|clue| find(block, clue.as_bytes()).is_some());
            if !has_clue && !may_go_on {
                block.clone_into(&mut passed);
                return Ok(());
            }
            let before = self.position;
            self.take_all(&std::mem::take(&mut passed))?;
            self.take_all(block)?;
            may_go_on = has_clue || self.position > before;
            Ok(())
        })?;
        self.release();
        for (host, report) in std::mem::take(&mut self.reports) {
            self.finish(&host, &report);
        }
        self.events.sort_by_key(|&(position, _)| position);
        Ok(self.events.into_iter().map(|(_, event)| event).collect())
    }

    fn take_all(&mut self, block: &[u8]) -> Result<()> {
        for line in String::from_utf8_lossy(block).split_terminator('\n') {
            line.trim_end().split('\r').for_each(|line| self.take(line));
            ensure!(
                self.events.len().max(self.reports.len()) <= MAX_KILLS,
                "the log has more than {MAX_KILLS} kills or hosts: give a part of it"
            );
        }
        Ok(())
    }

    fn take(&mut self, whole: &str) {
        let Some(line) = Line::parse(whole).filter(|_| whole.len() <= MAX_LINE_BYTES) else {
            return self.release();
        };
        if let Some(held) = &mut self.held
            && !line.has_prefix
            && !line.text.is_empty()
            && (held.has_prefix || whole.starts_with(' '))
            && held.text.len() < MAX_LINE_BYTES
            && Entry::parse(line.text).is_none()
        {
            return held.text.extend([" ", line.text]);
        }
        self.release();
        if let Some(host) = line.host.filter(|&host| *host != *self.host) {
            self.host = Text::from(host).cut(255);
        }
        let (text, stamp) = (line.text.into(), line.stamp());
        self.held = Some(Held { text, stamp, has_prefix: line.has_prefix });
    }

    fn release(&mut self) {
        let Some(Held { text, stamp, .. }) = self.held.take() else { return };
        let Some(entry) = Entry::parse(&text) else { return };
        self.position += 1;
        let host = self.host.clone();
        let report = self.reports.entry(host.clone()).or_default();
        if let Some(ended) = report.add(entry, stamp, self.position) {
            self.finish(&host, &ended);
        }
    }

    fn finish(&mut self, host: &Text, report: &Report) {
        let mut stamper = None;
        for kill in report.victims() {
            let key = (host.clone(), report.pid(kill.victim.thread), kill.victim.name.clone());
            let earlier = self.killed.entry(key).or_default();
            if earlier.iter().any(|stamp| stamp.is_near(&kill.stamp)) {
                continue;
            }
            earlier.push(kill.stamp.clone());
            let mut event = report.describe(kill, self.kill_at(&kill.stamp));
            if let Some(slurm) = event.slurm.as_mut().filter(|_| !host.is_empty()) {
                slurm.node = slurm.node.take().or(host.split('.').next().map(Into::into));
            }
            let host = || Host { name: host.clone(), memory_bytes: report.node_bytes() };
            let event = stamper.get_or_insert_with(|| Stamper::new(host())).stamp(event);
            self.events.push((kill.position, event));
        }
    }

    fn kill_at(&self, stamp: &Stamp) -> Event {
        let since_boot = || self.boot?.checked_add(stamp.uptime?).ok();
        let exact = stamp.exact().or_else(since_boot);
        let mut event =
            Event::new(Action::OomKill, exact.or_else(|| stamp.local()).unwrap_or_default());
        event.oomtrace.source = Some(Source::KernelLog);
        if exact.is_none() {
            event.oomtrace.log_stamp = Some(Text::from(stamp.words().unwrap_or_default()).cut(64));
        }
        event
    }
}
