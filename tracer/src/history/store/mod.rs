//! The SQLite file: each event as its line, beside the columns that find it.

mod bounds;
mod format;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use nix::unistd::{AccessFlags, access};
use oomtrace_core::{
    event::{Action, Event, Lost, Text},
    render,
};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Params, config::DbConfig, params, types::FromSql,
};

pub use bounds::Bounds;

/// The queries spell these numbers out, so as to use the indexes.
#[derive(Clone, Copy)]
enum Class {
    Start = 0,
    Stop = 1,
    Kill = 2,
    Routine = 3,
    Exit = 4,
    Loss = 5,
}

/// With `--exits all`, one job can have millions.
const EXITS_A_JOB: u32 = 1000;

/// A loss this soon after the last one of the same job or user continues it.
const RUN_OF_LOSSES: SignedDuration = SignedDuration::from_secs(60);

/// The file is not a whole store of a format that this release knows.
#[derive(Debug)]
struct Unusable(String);

impl std::fmt::Display for Unusable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

fn code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

pub fn is_read_only(error: &anyhow::Error) -> bool {
    code(error) == Some(ErrorCode::ReadOnly)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<Unusable>()
        || matches!(code(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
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

pub struct Store(Connection);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        _ = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        let store = Self(Connection::open(path)?);
        // Closing a store that turns out damaged must not write to it.
        store.0.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let format = store.format()?;
        store.0.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;
             PRAGMA cache_size = -512;",
        )?;
        store.migrate(format)?;
        Ok(store)
    }

    /// The store as it is at the first read, whatever is written meanwhile.
    pub fn read(path: &Path) -> Result<Self> {
        // On a full or read-only disk there may be none yet.
        if !path.exists() {
            let empty = Self(Connection::open_in_memory()?);
            return empty.migrate(0).map(|()| empty);
        }
        // To read, SQLite makes a write-ahead log if there is none, unless the file cannot change.
        let is_fixed =
            !path.with_extension("db-wal").exists() && access(path, AccessFlags::W_OK).is_err();
        let escaped: String =
            path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection =
            Connection::open_with_flags(format!("file:{escaped}?immutable={is_fixed}"), flags)?;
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
        for event in events {
            self.insert(self.continue_loss(event)?.as_ref().unwrap_or(event))?;
        }
        self.expire(bounds, now)?;
        self.shrink(bounds.bytes)?;
        Ok(transaction.commit()?)
    }

    fn insert(&self, event: &Event) -> Result<()> {
        let class = match event.action() {
            Action::TracerStart => Class::Start,
            Action::TracerStop => Class::Stop,
            Action::OomKill => Class::Kill,
            Action::ProcessExit => Class::Exit,
            Action::EventsLost => Class::Loss,
            _ => Class::Routine,
        };
        let (time, line) = (event.timestamp.as_millisecond(), event.to_line());
        let row = params![
            class as u8,
            time,
            event.job_id(),
            event.family(),
            event.uid(),
            line.len() as u32,
            line
        ];
        self.run("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    /// If the event is a loss that continues a stored one, removes that and returns their sum.
    /// Losses of kills are kept apart from others, since only they stop an all-clear.
    fn continue_loss(&self, event: &Event) -> Result<Option<Event>> {
        let Some(more) = event.lost else { return Ok(None) };
        let since = (event.start() - RUN_OF_LOSSES).as_millisecond();
        let sql = "SELECT id FROM events WHERE uid IS ? AND class = 5 AND time >= ? AND job IS ?";
        for id in self.column::<i64>(sql, params![event.uid(), since, event.job_id()])? {
            let earlier = self.event(id)?;
            let is_like =
                |lost: &Lost| earlier.agent == event.agent && (lost.kills > 0) == (more.kills > 0);
            let Some(lost) = earlier.lost.filter(is_like) else { continue };
            self.run("DELETE FROM events WHERE id = ?", [id])?;
            let mut run = event.clone();
            run.event.start = Some(earlier.start().min(event.start()));
            run.lost =
                Some(Lost { records: lost.records + more.records, kills: lost.kills + more.kills });
            return Ok(Some(Event { message: render::message(&run), ..run }));
        }
        Ok(None)
    }

    /// Some events of each job and owner that has this id, or claims it as its array's
    /// or leader's.
    pub fn samples(&self, id: u32) -> Result<Vec<Event>> {
        self.events(
            "SELECT min(id) FROM events WHERE job = ?1 AND class < 4 GROUP BY uid UNION
             SELECT min(id) FROM events WHERE family = ?1 GROUP BY job, uid UNION
             SELECT max(id) FROM events WHERE family = ?1 GROUP BY job, uid",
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
            Some(uid) => self.column(
                &format!("SELECT id FROM events WHERE uid = ? AND class = 2 {order}"),
                [uid],
            ),
            None => self.column(&format!("SELECT id FROM events WHERE class = 2 {order}"), []),
        };
        Ok(ids?.into_iter().map(|id| self.event(id)))
    }

    /// Among a user's latest kills and routine events, some of those of jobs with this name.
    pub fn like(&self, uid: u32, name: &Text) -> Result<impl Iterator<Item = Result<Event>>> {
        let sql = "SELECT id FROM
                   (SELECT id, line FROM events WHERE uid = ? AND class = ? ORDER BY time DESC LIMIT ?)
                   WHERE instr(line, ?) LIMIT ?";
        let field = format!("\"job_name\":{}", serde_json::to_string(name)?);
        let mut ids = Vec::new();
        for (class, searched, most) in [(Class::Kill, 100, 10), (Class::Routine, 1000, 100)] {
            ids.extend(self.column::<i64>(sql, params![uid, class as u8, searched, field, most])?);
        }
        Ok(ids.into_iter().map(|id| self.event(id)))
    }

    /// The tracer's own events, from the start of the run that was going at `from` to the start
    /// of the first run after `to`, with the gap that this one found behind it. Of the losses
    /// that are a user's, it has only those of `uid`, if that is given.
    pub fn watching(&self, from: Timestamp, to: Timestamp, uid: Option<u32>) -> Result<Vec<Event>> {
        self.events(
            "WITH later AS (SELECT time FROM events WHERE class = 0 AND time > ?2 ORDER BY time)
             SELECT id FROM events WHERE class IN (0, 1, 5)
             AND (uid IS NULL OR uid = coalesce(?3, uid))
             AND time >= coalesce((SELECT max(time) FROM events WHERE class = 0 AND time <= ?1), 0)
             AND time < coalesce((SELECT time FROM later LIMIT 1 OFFSET 1), 1e18) ORDER BY id",
            params![from.as_millisecond(), to.as_millisecond(), uid],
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
             FROM (VALUES (0), (1), (2), (3), (4), (5))",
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
