//! Every job on the node, live in a terminal.

use std::{
    collections::HashMap,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossterm::event::KeyCode;
use oomtrace_core::{
    analysis::usage::Row,
    event::Text,
    render::top::{HEADER_LINES, screen},
};

use super::{
    navigation::Navigation,
    terminal::{Input, Terminal},
};
use crate::host::{self, usage::Usage, user_name};

const KEYS: &str = "↑↓ move   → open   ← close   a open or close all   q quit";

pub struct Top {
    usage: Usage,
    host: Text,
    /// A look-up can be a call over the network, so each is made once.
    user_names: HashMap<u32, Text>,
}

impl Top {
    pub fn new(usage: Usage) -> Self {
        Self { usage, host: host::local().name, user_names: HashMap::new() }
    }

    /// Prints the whole tree, opened.
    pub fn print(&mut self) -> Result<()> {
        let rows = self.rows(&|_| true);
        let text = screen(&self.host, &rows, 0..rows.len(), None);
        Ok(anstream::stdout().write_all(text.as_bytes())?)
    }

    pub fn show(&mut self, interval: Duration) -> Result<()> {
        let (mut terminal, mut navigation) = (Terminal::take()?, Navigation::default());
        let mut refresh_at = Instant::now();
        loop {
            if Instant::now() >= refresh_at {
                navigation.replace(self.rows(&|key| navigation.is_open(key)));
                refresh_at = Instant::now() + interval;
            }
            // An empty line and the keys come last.
            let height = terminal.height()?.saturating_sub(HEADER_LINES + 2).max(1);
            let shown = navigation.scroll(height);
            let text = screen(&self.host, navigation.rows(), shown, Some(navigation.selected()));
            terminal.draw(&format!("{text}\n{KEYS}"))?;
            match terminal.wait(refresh_at)? {
                Input::Quit | Input::Key(KeyCode::Char('q') | KeyCode::Esc) => return Ok(()),
                Input::Key(key) if navigation.press(key, height) => refresh_at = Instant::now(),
                Input::Key(_) | Input::Nothing => {}
            }
        }
    }

    fn rows(&mut self, is_open: &dyn Fn(&str) -> bool) -> Vec<Row> {
        let mut rows = self.usage.tree(is_open);
        for job in rows.iter_mut().filter(|row| row.depth == 0) {
            let name = |uid| self.user_names.entry(uid).or_insert_with(|| user_name(uid)).clone();
            job.user = job.snapshot.uid().map(name);
        }
        rows
    }
}
