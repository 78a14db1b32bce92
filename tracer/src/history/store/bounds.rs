//! Keeps the store within its age and size, at the cost of whoever holds the most of it.

use std::collections::HashMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::params;

use super::{Class, Store};

#[derive(Clone, Copy)]
pub struct Bounds {
    pub bytes: u64,
    pub routine_age: SignedDuration,
    pub kill_age: SignedDuration,
}

/// One user's bytes in each class.
#[derive(Default)]
struct Holding([i64; 6]);

impl Holding {
    fn total(&self) -> i64 {
        self.0.iter().sum()
    }

    /// The class of the least worth. Kills go first only while they are most of what is held.
    fn cheapest(&self) -> Option<Class> {
        let is_mostly_kills = self.0[Class::Kill as usize] > self.total() / 2;
        let order = [Class::Exit, Class::Routine, Class::Loss, Class::Kill, Class::Stop];
        let mut order = is_mostly_kills.then_some(Class::Kill).into_iter().chain(order);
        order.find(|&class| self.0[class as usize] > 0)
    }
}

impl Store {
    pub(super) fn expire(&self, bounds: Bounds, now: Timestamp) -> Result<()> {
        let before = |age: SignedDuration| now.as_millisecond() - age.as_millis() as i64;
        let longest = bounds.kill_age.max(bounds.routine_age);
        self.run(
            "DELETE FROM events WHERE class IN (3, 4, 5) AND time < ?",
            [before(bounds.routine_age)],
        )?;
        self.run("DELETE FROM events WHERE class IN (1, 2) AND time < ?", [before(longest)])?;
        // A run that began long ago still vouches for the events that are left.
        self.run(
            "DELETE FROM events WHERE class = 0
             AND time < (SELECT max(time) FROM events WHERE class = 0 AND time < ?)",
            [before(longest)],
        )?;
        Ok(())
    }

    pub(super) fn shrink(&self, most: u64) -> Result<()> {
        if self.bytes()? <= most {
            return Ok(());
        }
        let mut holdings = self.holdings()?;
        // Going a little below the bound makes this rare.
        while self.bytes()? > most - most / 32 {
            let largest = holdings.iter_mut().max_by_key(|(_, holding)| holding.total());
            let Some((uid, holding)) = largest else { break };
            let Some(class) = holding.cheapest() else { break };
            let dropped = self.column::<i64>(
                "DELETE FROM events WHERE id IN
                 (SELECT id FROM events WHERE uid IS ? AND class = ? ORDER BY time LIMIT 16)
                 RETURNING bytes",
                params![uid, class as u8],
            )?;
            holding.0[class as usize] -= dropped.iter().sum::<i64>();
        }
        // It gives back one page for each row that is asked of it.
        Ok(self.0.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
    }

    /// By user. The tracer's starts are never dropped for room, so they do not count.
    fn holdings(&self) -> Result<HashMap<Option<u32>, Holding>> {
        let sql = "SELECT uid, class, sum(bytes) FROM events INDEXED BY by_owner
                   WHERE class BETWEEN 1 AND 5 GROUP BY uid, class";
        let (mut statement, mut holdings) = (self.0.prepare_cached(sql)?, HashMap::new());
        for row in statement.query_map([], |row| <(_, u8, _)>::try_from(row))? {
            let (uid, class, bytes) = row?;
            let Holding(classes) = holdings.entry(uid).or_default();
            classes[usize::from(class)] = bytes;
        }
        Ok(holdings)
    }

    fn bytes(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.value::<i64>(sql, [])? as u64)
    }
}
