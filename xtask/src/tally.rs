//! Counts how tests went, from what their runners print.

use std::{collections::BTreeSet, fmt, iter::Sum};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub retried: usize,
}

impl Tally {
    /// From the last line of `scenarios`, or of libtest.
    pub fn parse(line: &str) -> Option<Self> {
        let before = |word| line.split_once(word)?.0.rsplit(' ').next()?.parse().ok();
        Some(Self {
            passed: before(" passed")?,
            failed: before(" failed")?,
            skipped: before(" skipped").or(before(" ignored"))?,
            retried: before(" retried").unwrap_or(0),
        })
    }

    pub fn of_one(passed: bool) -> Self {
        Self { passed: passed.into(), ..Self::default() }.settle(passed)
    }

    /// A run that failed without counting a failure, as by not compiling, counts as one.
    pub fn settle(self, succeeded: bool) -> Self {
        Self { failed: self.failed.max((!succeeded).into()), ..self }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            passed: a.passed + b.passed,
            failed: a.failed + b.failed,
            skipped: a.skipped + b.skipped,
            retried: a.retried + b.retried,
        })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Which scenarios ran on some node, and which were skipped on some.
#[derive(Default)]
pub struct Coverage {
    ran: BTreeSet<String>,
    skipped: BTreeSet<String>,
}

impl Coverage {
    pub fn note(&mut self, line: &str) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["skipped", title, ..] => self.skipped.insert(title.into()),
            ["ok", title, ..] | ["did", "not", "pass:", title] => self.ran.insert(title.into()),
            _ => false,
        };
    }

    pub fn ran_nowhere(&self) -> Vec<&String> {
        self.skipped.difference(&self.ran).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_runners_last_lines_are_read() {
        let scenarios = Tally::parse("9 passed, 1 failed, 3 skipped, 2 retried");
        assert_eq!(scenarios, Some(Tally { passed: 9, failed: 1, skipped: 3, retried: 2 }));
        let libtest = Tally::parse("test result: ok. 5 passed; 0 failed; 1 ignored; 0 measured");
        assert_eq!(libtest.unwrap().to_string(), "5 passed, 0 failed, 1 skipped");
        assert_eq!(Tally::parse("ok peaks::locked_memory_counts (2.1s)"), None);
    }

    #[test]
    fn a_scenario_is_left_out_only_if_no_node_ran_it() {
        let mut coverage = Coverage::default();
        let skips = ["a::one", "a::two", "a::three"].map(|it| format!("skipped {it} (needs swap)"));
        skips.iter().for_each(|line| coverage.note(line));
        coverage.note("ok a::one (1.0s)");
        coverage.note("did not pass: a::two");
        assert_eq!(coverage.ran_nowhere(), ["a::three"]);
    }
}
