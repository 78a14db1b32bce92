//! Takes the terminal over, and gives it back as it was.

use std::{
    io::{self, Write},
    iter,
    time::{Duration, Instant},
};

use anstream::{AutoStream, ColorChoice, adapter::strip_str};
use anyhow::{Context, Result};
use crossterm::{
    cursor::{Hide, MoveTo, Show},
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::Print,
    terminal::{
        self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
        LeaveAlternateScreen,
    },
};
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

/// crossterm cannot wait for a signal beside the keyboard.
const SIGNAL_CHECK: Duration = Duration::from_millis(250);

pub enum Input {
    Key(KeyCode),
    Quit,
    Nothing,
}

pub struct Terminal {
    signals: SignalFd,
    has_colour: bool,
}

impl Terminal {
    pub fn take() -> Result<Self> {
        let mask = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        mask.thread_block()?;
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK)?;
        terminal::enable_raw_mode().context("cannot read keys from the terminal: try --once")?;
        let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        let terminal = Self { signals, has_colour };
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, Hide)?;
        Ok(terminal)
    }

    pub fn height(&self) -> Result<usize> {
        Ok(terminal::size()?.1.into())
    }

    /// Writes over the last screen in one go, so that nothing flickers.
    pub fn draw(&mut self, text: &str) -> Result<()> {
        let text = if self.has_colour { text.into() } else { strip_str(text).to_string() };
        let mut frame = Vec::new();
        let lines = text.lines().chain(iter::repeat("")).take(self.height()?);
        for (row, line) in (0..).zip(lines) {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine), Print(line))?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame)?;
        Ok(out.flush()?)
    }

    pub fn wait(&mut self, until: Instant) -> Result<Input> {
        while let Some(time) = until.checked_duration_since(Instant::now()) {
            if self.signals.read_signal()?.is_some() {
                return Ok(Input::Quit);
            }
            if event::poll(time.min(SIGNAL_CHECK))? {
                let Event::Key(key) = event::read()? else { break };
                let is_ctrl_c =
                    (key.modifiers, key.code) == (KeyModifiers::CONTROL, KeyCode::Char('c'));
                return Ok(if is_ctrl_c { Input::Quit } else { Input::Key(key.code) });
            }
        }
        Ok(Input::Nothing)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        execute!(io::stdout(), Show, EnableLineWrap, LeaveAlternateScreen).ok();
        terminal::disable_raw_mode().ok();
    }
}
