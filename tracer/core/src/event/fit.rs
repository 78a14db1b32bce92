//! Keeps a line within what log pipelines pass whole.

use super::{Event, Omitted, Oom, ProcessRow};

/// rsyslog cuts a message at 8 KiB. This leaves room for the header that it puts in front.
pub const MAX_LINE_BYTES: usize = 7_800;

/// The most rows that an array of an event has.
pub const MAX_ROWS: usize = 48;

impl Event {
    /// The event as JSON, without a newline.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("an event has no map whose keys could fail")
    }

    /// Drops rows from the end of each array, where the smallest are, until the line fits.
    pub fn fit(&mut self) {
        for rows in [MAX_ROWS, 32, 24, 16, 12, 8, 4, 1] {
            self.keep(rows);
            if self.to_line().len() <= MAX_LINE_BYTES {
                return;
            }
        }
        // Long arguments, or names full of characters that need escaping, get this far.
        while self.to_line().len() > MAX_LINE_BYTES
            && let Some(process) = &mut self.process
        {
            if process.args.len() <= 4 {
                (process.args, process.env_vars, process.cgroup) = Default::default();
                return;
            }
            let count = process.args.len();
            process.args.splice(count * 3 / 8..=count * 5 / 8, ["…".into()]);
        }
    }

    fn keep(&mut self, rows: usize) {
        keep(&mut self.commands, &mut self.commands_omitted, rows, |row| row.peak_bytes);
        if let Some(oom) = &mut self.oom {
            oom.keep(rows);
        }
    }
}

impl Oom {
    /// Cuts the list of tasks to so many rows, and the other lists in proportion.
    pub fn keep(&mut self, rows: usize) {
        let (half, quarter) = (rows.div_ceil(2), rows.div_ceil(4));
        keep(&mut self.tasks, &mut self.tasks_omitted, rows, |row| row.used_bytes);
        keep(&mut self.processes, &mut self.processes_omitted, half, ProcessRow::own_bytes);
        keep(&mut self.steps, &mut self.steps_omitted, quarter, |row| row.used_bytes);
        keep(&mut self.commands, &mut self.commands_omitted, quarter, |row| row.used_bytes);
        keep(&mut self.holders, &mut self.holders_omitted, quarter, |row| row.used_bytes);
        self.mounts.truncate(quarter);
    }
}

fn keep<T>(rows: &mut Vec<T>, omitted: &mut Option<Omitted>, most: usize, bytes: fn(&T) -> u64) {
    for row in rows.drain(most.min(rows.len())..) {
        *omitted = Some(omitted.unwrap_or_default().and(bytes(&row)));
    }
    // Each of thousands of victims would otherwise hold on to room for all the others.
    rows.shrink_to_fit();
}
