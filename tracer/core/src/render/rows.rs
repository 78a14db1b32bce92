//! Groups like rows, so that a table stays short however large the job.

use crate::event::{MIB, Size};

/// Rows grouped for a table, and those that found no place.
pub struct Grouped<T> {
    pub groups: Vec<Vec<T>>,
    pub rest: Vec<T>,
}

/// Puts the rows in at most `most` groups, keeping their order. If each can have a group of its
/// own it does, and otherwise it joins the first group whose first row is `alike`.
pub fn group<T>(rows: Vec<T>, most: usize, alike: impl Fn(&T, &T) -> bool) -> Grouped<T> {
    let crowded = rows.len() > most;
    let mut grouped = Grouped { groups: Vec::<Vec<T>>::new(), rest: Vec::new() };
    for row in rows {
        match grouped.groups.iter().position(|group| crowded && alike(&group[0], &row)) {
            Some(at) => grouped.groups[at].push(row),
            None if grouped.groups.len() < most => grouped.groups.push(vec![row]),
            None => grouped.rest.push(row),
        }
    }
    grouped
}

/// Whether two sizes may share a row.
pub fn close(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= (a.max(b) / 10).max(2 * MIB)
}

/// The size of a group's largest row, marked where the others are smaller.
pub fn up_to(sizes: impl Iterator<Item = u64> + Clone) -> String {
    let [least, most] =
        [sizes.clone().min(), sizes.max()].map(|size| size.map(|n| Size(n).to_string()));
    let mark = if least == most { "" } else { "≤" };
    most.map(|most| format!("{mark}{most}")).unwrap_or_default()
}
