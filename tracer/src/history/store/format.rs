//! The store's tables, and the steps from each released format to the next.

use anyhow::{Result, bail};

use super::{Store, Unusable};

/// The first makes format 1 in an empty file. A released step never changes.
const STEPS: [&str; 2] = [
    "CREATE TABLE events (
         id INTEGER PRIMARY KEY,
         class INTEGER NOT NULL,
         time INTEGER NOT NULL, -- in milliseconds
         job INTEGER,
         family INTEGER,
         uid INTEGER,
         bytes INTEGER NOT NULL,
         line TEXT NOT NULL
     );
     CREATE INDEX by_age ON events (class, time, bytes);
     CREATE INDEX by_job ON events (job, class, uid) WHERE job IS NOT NULL;
     CREATE INDEX by_family ON events (family, job, uid) WHERE family IS NOT NULL;
     CREATE INDEX kills_by_user ON events (uid, time) WHERE class = 2;",
    r#"UPDATE events SET class = 5 WHERE class = 1 AND line LIKE '%"action":"events_lost"%';
     DROP INDEX kills_by_user;
     CREATE INDEX by_owner ON events (uid, class, time, bytes);"#,
];

impl Store {
    /// 0 for an empty file.
    pub(super) fn format(&self) -> Result<usize> {
        let format = self.value::<u32>("PRAGMA user_version", [])? as usize;
        if format > STEPS.len() {
            bail!(Unusable(format!("a newer release wrote it, in format {format}")));
        }
        if format == 0 && self.value("SELECT count(*) > 0 FROM sqlite_schema", [])? {
            bail!(Unusable("it is another program's database".into()));
        }
        Ok(format)
    }

    /// Takes every step from this format on, or none.
    pub(super) fn migrate(&self, format: usize) -> Result<()> {
        if format < STEPS.len() {
            let transaction = self.0.unchecked_transaction()?;
            transaction.execute_batch(&STEPS[format..].concat())?;
            transaction.pragma_update(None, "user_version", STEPS.len() as u32)?;
            transaction.commit()?;
        }
        Ok(())
    }
}
