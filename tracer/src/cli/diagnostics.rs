//! Each diagnostic is one line on standard error, whatever names it quotes.

use std::{
    io::{self, Write},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use env_logger::{Builder, Target};
use log::LevelFilter;
use oomtrace_core::event::Text;

const BACKLOG_LINES: usize = 256;
const LAST_CALL: Duration = Duration::from_secs(1);

pub fn start(verbose: bool) {
    builder(verbose).init();
}

/// As [`start`], but a thread does the writing, and lines are dropped while it is blocked. Under
/// systemd or `2>&1`, standard error blocks whenever standard output does.
pub fn start_detached(verbose: bool) -> Detached {
    let (lines, backlog) = mpsc::sync_channel::<Option<Vec<u8>>>(BACKLOG_LINES);
    let (running, ended) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(Some(line)) = backlog.recv() {
            _ = io::stderr().write_all(&line);
        }
        drop(running);
    });
    builder(verbose).target(Target::Pipe(Box::new(Lines(lines.clone())))).init();
    Detached { lines, ended }
}

fn builder(verbose: bool) -> Builder {
    let level = if verbose { LevelFilter::Debug } else { LevelFilter::Warn };
    let mut builder = Builder::new();
    builder
        .filter_module("oomtrace", level)
        .filter_module("tracer_ebpf", level)
        .format(|out, record| writeln!(out, "oomtrace: {}", Text::from(record.args().to_string())));
    builder
}

/// Dropping it waits briefly for the last lines.
pub struct Detached {
    lines: SyncSender<Option<Vec<u8>>>,
    ended: Receiver<()>,
}

impl Drop for Detached {
    fn drop(&mut self) {
        _ = self.lines.try_send(None);
        _ = self.ended.recv_timeout(LAST_CALL);
    }
}

struct Lines(SyncSender<Option<Vec<u8>>>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        _ = self.0.try_send(Some(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
