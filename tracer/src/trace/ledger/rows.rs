//! Lists the rows around each victim of an OOM, in a time that does not grow with their number.

use std::{cmp::Reverse, collections::HashMap, iter};

use oomtrace_core::event::{MAX_ROWS, Omitted};

/// The tasks or processes of one job at an OOM. Each has a number that names it, and a size.
#[derive(Debug)]
pub struct Rows<T> {
    largest: Vec<(u64, T)>,
    sizes: HashMap<u64, u64>,
    bytes: u64,
}

impl<T: Clone> Rows<T> {
    /// Rows of one size keep their order.
    pub fn new(mut rows: Vec<(u64, u64, T)>) -> Self {
        rows.sort_by_key(|&(_, size, _)| Reverse(size));
        let sizes: HashMap<_, _> = rows.iter().map(|&(id, size, _)| (id, size)).collect();
        let largest = rows.into_iter().take(MAX_ROWS).map(|(id, _, row)| (id, row)).collect();
        Self { largest, bytes: sizes.values().sum(), sizes }
    }

    /// The victim's row and the largest others, and the sum of the rest.
    pub fn led_by(&self, id: u64, victim: Option<T>) -> (Vec<T>, Option<Omitted>) {
        let others = || self.largest.iter().filter(|&&(other, _)| other != id);
        let listed = iter::once(id).chain(others().map(|&(id, _)| id));
        let listed = listed
            .filter_map(|id| self.sizes.get(&id).copied())
            .fold(Omitted::default(), Omitted::and);
        let rest = Omitted {
            count: self.sizes.len() as u64 - listed.count,
            bytes: self.bytes - listed.bytes,
        };
        let rows = victim.into_iter().chain(others().map(|(_, row)| row.clone())).collect();
        (rows, (rest.count > 0).then_some(rest))
    }
}
