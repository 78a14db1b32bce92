//! The SQLite file: each event as its line, beside the columns that find it.

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use oomtrace_core::event::{Action, Event};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Params, config::DbConfig, params, types::FromSql,
};

const FORMAT: u32 = 1;

const SCHEMA: &str = "
    CREATE TABLE events (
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
    CREATE INDEX kills_by_user ON events (uid, time) WHERE class = 2;
";

/// In the order of their worth. The queries spell these numbers out, so as to use the indexes.
#[derive(Clone, Copy)]
enum Class {
    Start = 0,
    /// `tracer_stop` and `events_lost`
    Gap = 1,
    Kill = 2,
    Routine = 3,
    Exit = 4,
}

/// With `--exits all`, one job can have millions.
const EXITS_A_JOB: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub bytes: u64,
    pub routine_age: SignedDuration,
    pub kill_age: SignedDuration,
}

/// The file is not a whole store of this format.
#[derive(Debug)]
struct Unusable(String);

impl std::fmt::Display for Unusable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    error.is::<Unusable>()
        || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Renames the store, with its log, to a name that nothing else has.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let aside =
        path.with_extension(format!("{}.db", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ")));
    for extension in ["db-wal", "db-shm"] {
        _ = fs::rename(path.with_extension(extension), aside.with_extension(extension));
    }
    fs::rename(path, &aside)?;
    Ok(aside)
}

/// The array or heterogeneous job that the event's job claims to be part of.
pub fn family(event: &Event) -> Option<u32> {
    event.slurm.as_ref().and_then(|slurm| slurm.array_job_id.or(slurm.het_job_id))
}

pub struct Store(Connection);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        _ = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        let store = Self(Connection::open(path)?);
        // Closing a store that turns out damaged must not write to it.
        store.0.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let format: u32 = store.value("PRAGMA user_version", [])?;
        let is_new = store.value::<bool>("SELECT count(*) = 0 FROM sqlite_schema", [])?;
        if format != FORMAT && !is_new {
            bail!(Unusable(format!("it has format {format}, and this version reads {FORMAT}")));
        }
        store.0.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;
             PRAGMA cache_size = -512;",
        )?;
        if is_new {
            store.0.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"
            ))?;
        }
        Ok(store)
    }

    /// The store as it is at the first read, whatever is written meanwhile.
    pub fn read(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY; BEGIN")?;
        Ok(Self(connection))
    }

    /// Reads every page.
    pub fn check(&self) -> Result<()> {
        match self.value::<String>("PRAGMA quick_check(1)", [])? {
            verdict if verdict == "ok" => Ok(()),
            _ => bail!(Unusable("it fails SQLite's integrity check".into())),
        }
    }

    /// Leaves the whole history in the one file.
    pub fn close(self) {
        _ = self.0.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
    }

    /// Adds the events and drops what is then out of bounds: all of that, or none.
    pub fn append(&self, events: &[Arc<Event>], bounds: Bounds, now: Timestamp) -> Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        let mut insert =
            self.0.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
        for event in events {
            let class = match event.action() {
                Action::TracerStart => Class::Start,
                Action::TracerStop | Action::EventsLost => Class::Gap,
                Action::OomKill => Class::Kill,
                Action::ProcessExit => Class::Exit,
                _ => Class::Routine,
            };
            let (time, line) = (event.timestamp.as_millisecond(), event.to_line());
            let bytes = line.len() as u32;
            insert.execute(params![
                class as u8,
                time,
                event.job_id(),
                family(event),
                event.uid(),
                bytes,
                line
            ])?;
        }
        self.expire(bounds, now)?;
        self.shrink(bounds.bytes)?;
        Ok(transaction.commit()?)
    }

    fn expire(&self, bounds: Bounds, now: Timestamp) -> Result<()> {
        let before = |age: SignedDuration| now.as_millisecond() - age.as_millis() as i64;
        let longest = bounds.kill_age.max(bounds.routine_age);
        self.run(
            "DELETE FROM events WHERE class IN (3, 4) AND time < ?",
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

    /// Drops the oldest events of the least worth. Kills go only while they fill half the store.
    fn shrink(&self, most: u64) -> Result<()> {
        if self.bytes()? <= most {
            return Ok(());
        }
        let drop_oldest = |class: Class| {
            let sql = "DELETE FROM events WHERE id IN
                       (SELECT id FROM events WHERE class = ? ORDER BY time LIMIT 64)";
            self.run(sql, [class as u8]).map(|dropped| dropped > 0)
        };
        let kill_bytes =
            || self.value::<f64>("SELECT total(bytes) FROM events WHERE class = 2", []);
        while kill_bytes()? > most as f64 / 2.0 && drop_oldest(Class::Kill)? {}
        for class in [Class::Exit, Class::Routine, Class::Kill, Class::Gap] {
            // Going a little below the bound makes this rare.
            while self.bytes()? > most - most / 32 && drop_oldest(class)? {}
        }
        // It gives back one page for each row that is asked of it.
        Ok(self.0.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
    }

    fn bytes(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.value::<i64>(sql, [])? as u64)
    }

    /// One event for each job and owner that has this id, or claims it as its array's or leader's.
    pub fn samples(&self, id: u32) -> Result<Vec<Event>> {
        self.events(
            "SELECT min(id) FROM events WHERE job = ?1 AND class < 4 GROUP BY uid UNION
             SELECT min(id) FROM events WHERE family = ?1 GROUP BY job, uid",
            [id],
        )
    }

    /// More than one, if Slurm has used the id again.
    pub fn owners(&self, job: u32) -> Result<Vec<u32>> {
        self.column("SELECT DISTINCT uid FROM events WHERE job = ? AND uid IS NOT NULL", [job])
    }

    /// Oldest first, and one at a time, for they can be many.
    pub fn job(&self, job: u32) -> Result<impl Iterator<Item = Result<Event>>> {
        let ids = self.column(
            "SELECT id FROM events WHERE job = ?1 AND class < 4 UNION ALL SELECT * FROM
             (SELECT id FROM events WHERE job = ?1 AND class = 4 ORDER BY id DESC LIMIT ?2)
             ORDER BY id",
            [job, EXITS_A_JOB],
        )?;
        Ok(ids.into_iter().map(|id| self.event(id)))
    }

    /// The latest kills of one user or of all, newest first.
    pub fn kills(
        &self,
        uid: Option<u32>,
        most: u32,
    ) -> Result<impl Iterator<Item = Result<Event>>> {
        let order = format!("ORDER BY time DESC LIMIT {most}");
        let ids = match uid {
            Some(uid) => self.column(&format!("SELECT id FROM events INDEXED BY kills_by_user WHERE class = 2 AND uid = ? {order}"), [uid]),
            None => self.column(&format!("SELECT id FROM events WHERE class = 2 {order}"), []),
        };
        Ok(ids?.into_iter().map(|id| self.event(id)))
    }

    /// The tracer's own events, from the start of the run that was going at `from` to the start
    /// of the first run after `to`, with the gap that this one found behind it.
    pub fn watching(&self, from: Timestamp, to: Timestamp) -> Result<Vec<Event>> {
        self.events(
            "WITH later AS (SELECT time FROM events WHERE class = 0 AND time > ?2 ORDER BY time)
             SELECT id FROM events WHERE class IN (0, 1)
             AND time >= coalesce((SELECT max(time) FROM events WHERE class = 0 AND time <= ?1), 0)
             AND time < coalesce((SELECT time FROM later LIMIT 1 OFFSET 1), 1e18) ORDER BY id",
            [from.as_millisecond(), to.as_millisecond()],
        )
    }

    /// The times of the first `tracer_start` and of the latest event, if there are any.
    pub fn span(&self) -> Result<Option<(Timestamp, Timestamp)>> {
        let time = |sql| -> Result<Option<Timestamp>> {
            Ok(self.value::<Option<i64>>(sql, [])?.map(Timestamp::from_millisecond).transpose()?)
        };
        let first = time("SELECT min(time) FROM events WHERE class = 0")?;
        let last = time(
            "SELECT max((SELECT max(time) FROM events WHERE class = column1))
             FROM (VALUES (0), (1), (2), (3), (4))",
        )?;
        Ok(first.zip(last))
    }

    pub fn last(&self) -> Result<Option<Event>> {
        Ok(self.events("SELECT id FROM events ORDER BY id DESC LIMIT 1", [])?.pop())
    }

    fn events(&self, ids: &str, params: impl Params) -> Result<Vec<Event>> {
        self.column(ids, params)?.into_iter().map(|id| self.event(id)).collect()
    }

    fn event(&self, id: i64) -> Result<Event> {
        let line: String = self.value("SELECT line FROM events WHERE id = ?", [id])?;
        Ok(serde_json::from_str(&line)?)
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
        Ok(statement.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        Ok(self.0.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(params)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::{BOUNDS, DAY, at, event, kill};
    use oomtrace_core::event::MIB;

    fn append(store: &Store, events: impl IntoIterator<Item = Event>, now: i64) {
        let events: Vec<_> = events.into_iter().map(Arc::new).collect();
        store.append(&events, Bounds { bytes: MIB, ..BOUNDS }, at(now)).unwrap();
    }

    fn actions(store: &Store) -> Vec<Action> {
        store
            .events("SELECT id FROM events ORDER BY id", [])
            .unwrap()
            .iter()
            .map(Event::action)
            .collect()
    }

    #[test]
    fn kills_outlive_routine_events_and_the_current_runs_start_outlives_both() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir.path().join("history.db")).unwrap();
        let start = Event::new(Action::TracerStart, at(0));
        append(&store, [start, kill(1, 1000, 1), event(Action::JobEnd, 1, 1000, 2)], 2);
        append(&store, [], 31 * DAY);
        assert_eq!(actions(&store), [Action::TracerStart, Action::OomKill]);
        append(&store, [], 181 * DAY);
        assert_eq!(actions(&store), [Action::TracerStart]);
    }

    #[test]
    fn a_flood_of_routine_events_keeps_the_file_within_its_size_and_evicts_no_kill() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("history.db");
        let store = Store::open(&path).unwrap();
        append(&store, [kill(1, 1000, 0)], 0);
        append(&store, (2..10_000).map(|job| event(Action::JobEnd, job, 1000, job.into())), 10_000);
        assert_eq!([1, 2, 9_999].map(|job| store.job(job).unwrap().count()), [1, 0, 1]);
        store.close();
        assert!(path.metadata().unwrap().len() <= MIB);
    }

    #[test]
    fn a_flood_of_kills_leaves_room_for_routine_events() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir.path().join("history.db")).unwrap();
        let flood = (0..10_000).map(|second| kill(1, 1000, second));
        append(&store, flood.chain([event(Action::JobEnd, 2, 1000, 10_000)]), 10_000);
        assert_eq!(store.job(2).unwrap().count(), 1);
    }

    #[test]
    fn a_store_of_another_format_counts_as_damaged() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("history.db");
        Store::open(&path).unwrap().0.execute_batch("PRAGMA user_version = 2").unwrap();
        assert!(is_damage(&Store::open(&path).err().unwrap()));
    }
}
