//! What is open, selected and scrolled into sight.

use std::{collections::HashSet, ops::Range};

use crossterm::event::KeyCode;
use oomtrace_core::analysis::usage::Row;

#[derive(Default)]
pub struct Navigation {
    rows: Vec<Row>,
    selected: usize,
    first_shown: usize,
    all_open: bool,
    /// The keys of the rows that differ from `all_open`.
    toggled: HashSet<String>,
}

impl Navigation {
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn selected(&self) -> usize {
        self.selected
    }

    pub fn is_open(&self, key: &str) -> bool {
        self.all_open != self.toggled.contains(key)
    }

    /// The selection follows its row as the order changes.
    pub fn replace(&mut self, rows: Vec<Row>) {
        let key = self.rows.get(self.selected).map(|row| &row.key);
        let selected = rows.iter().position(|row| Some(&row.key) == key).unwrap_or(self.selected);
        self.rows = rows;
        self.select(selected);
    }

    /// The rows that fit, the selected one among them.
    pub fn scroll(&mut self, height: usize) -> Range<usize> {
        let first = self.first_shown.min(self.rows.len().saturating_sub(height));
        self.first_shown = first.clamp((self.selected + 1).saturating_sub(height), self.selected);
        self.first_shown..self.first_shown + height
    }

    /// Whether the key opened or closed something, so that the rows must be read again.
    pub fn press(&mut self, key: KeyCode, page: usize) -> bool {
        use KeyCode::{Char, Down, End, Enter, Home, Left, PageDown, PageUp, Right, Up};
        let Some(row) = self.rows.get(self.selected) else { return false };
        match (key, row.open) {
            (Enter | Char(' '), Some(_))
            | (Right | Char('l'), Some(false))
            | (Left | Char('h'), Some(true)) => {
                if !self.toggled.remove(&row.key) {
                    self.toggled.insert(row.key.clone());
                }
                return true;
            }
            (Char('a'), _) => {
                self.all_open = !self.all_open;
                self.toggled.clear();
                return true;
            }
            (Left | Char('h'), _) => {
                let holder = self.rows[..self.selected].iter().rposition(|it| it.depth < row.depth);
                self.select(holder.unwrap_or(self.selected));
            }
            (Up | Char('k'), _) => self.select(self.selected.saturating_sub(1)),
            (Down | Right | Char('j' | 'l'), _) => self.select(self.selected + 1),
            (PageUp, _) => self.select(self.selected.saturating_sub(page)),
            (PageDown, _) => self.select(self.selected + page),
            (Home, _) => self.select(0),
            (End, _) => self.select(usize::MAX),
            _ => {}
        }
        false
    }

    fn select(&mut self, at: usize) {
        self.selected = at.min(self.rows.len().saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use oomtrace_core::event::Event;

    fn rows(keys: &str) -> Vec<Row> {
        let row = |key: char| Row::new(key.into(), key.is_lowercase().into(), Event::default());
        keys.chars().map(|key| Row { open: Some(false), ..row(key) }).collect()
    }

    #[test]
    fn the_selection_follows_its_job_and_stays_in_sight() {
        let mut navigation = Navigation::default();
        navigation.replace(rows("ABCDE"));
        navigation.press(KeyCode::Down, 2);
        navigation.replace(rows("ACDEB"));
        assert_eq!((navigation.selected(), navigation.scroll(2)), (4, 3..5));
        navigation.replace(rows("A"));
        assert_eq!((navigation.selected(), navigation.scroll(2)), (0, 0..2));
    }

    #[test]
    fn right_opens_a_row_and_left_climbs_out_of_a_closed_one() {
        let mut navigation = Navigation::default();
        navigation.replace(rows("ABcd"));
        navigation.press(KeyCode::End, 9);
        assert!(!navigation.press(KeyCode::Left, 9));
        assert!(navigation.press(KeyCode::Right, 9));
        assert!(navigation.is_open("B") && !navigation.is_open("A"));
    }
}
