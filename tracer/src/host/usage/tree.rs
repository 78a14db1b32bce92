//! Jobs as a tree that opens into steps, tasks and processes.

use std::cmp::{Ordering, Reverse};

use oomtrace_core::{analysis::usage::Row, event::Event};

use super::{Detail, Subject, Usage};

impl Usage {
    /// The rows that show, nearest to its limit first among each row's siblings. What is closed is
    /// not read, except for a job's steps, since one of them may be nearer to a limit than the job.
    pub fn tree(&self, is_open: &dyn Fn(&str) -> bool) -> Vec<Row> {
        self.branches(&self.jobs(), 0, is_open)
    }

    fn branches(
        &self,
        subjects: &[Subject],
        depth: usize,
        is_open: &dyn Fn(&str) -> bool,
    ) -> Vec<Row> {
        let branch = |subject| self.branch(subject, depth, is_open);
        let mut branches: Vec<Vec<Row>> = subjects.iter().filter_map(branch).collect();
        let rank = |rows: &[Row]| (rows[0].nearness(), rows[0].used());
        branches.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal));
        branches.into_iter().flatten().collect()
    }

    fn branch(
        &self,
        subject: &Subject,
        depth: usize,
        is_open: &dyn Fn(&str) -> bool,
    ) -> Option<Vec<Row>> {
        let open = is_open(&subject.cgroup);
        let mut row =
            Row::new(subject.cgroup.clone(), depth, self.snapshot(subject, Detail::Table)?);
        row.open = Some(open);
        let parts = if open || subject.has_steps() { self.parts(subject) } else { Vec::new() };
        let mut below = self.branches(&parts, depth + 1, if open { is_open } else { &|_| false });
        let nearer = below.first().filter(|part| part.nearness() > row.nearness());
        row.nearer = nearer.map(|part| part.snapshot.clone());
        if !open {
            return Some(vec![row]);
        }
        let process = |event: Event| {
            Some(Row::new(event.process.as_ref()?.pid.to_string(), depth + 1, event))
        };
        let mut processes: Vec<Row> =
            self.processes(subject, &parts).into_iter().filter_map(process).collect();
        processes.sort_by_key(|process| Reverse(process.used()));
        below.extend(processes);
        below.insert(0, row);
        Some(below)
    }
}
