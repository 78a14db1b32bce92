//! Leaves each job's events on a shared file system, as `DIR/UID/ID/JOB.HOST.jsonl`.
//!
//! `DIR/UID` belongs to the user, who can put anything in it. So every step down is taken from an
//! open folder and follows no link, and a file is only ever made anew and renamed into place.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, renameat},
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};
use oomtrace_core::event::{Event, GIB, JobRef, Text};

use super::{Found, ROOT, query::UserHistory};

const FILE_BYTES: u64 = GIB;
/// Each costs a round trip to a file server.
const LATEST_FILES: usize = 50;

/// It is never made here: it would hide on the node's own disk while the file system is unmounted.
pub fn open_top(dir: &Path) -> Result<File> {
    let top = File::options().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(dir)?;
    let meta = top.metadata()?;
    ensure!(meta.uid() == ROOT && meta.mode() & 0o022 == 0, "make it root's, with mode 755");
    Ok(top)
}

pub fn write_job(top: &File, history: &UserHistory, id: u32, uid: u32, host: &str) -> Result<()> {
    // All is read before any is written, so that a file system that hangs does not hold the store.
    let (mut lines, mut folders) = (String::new(), BTreeSet::from([id]));
    history.one_job(id, |event| {
        folders.extend(event.family().filter(|_| event.job_id() == Some(id)));
        lines.extend([&event.to_line(), "\n"]);
        Ok(())
    })?;
    let home = open_folder(top, uid, uid)?;
    let name = format!("{id}.{}.jsonl", host.replace('/', "_"));
    folders
        .into_iter()
        .try_for_each(|id| replace_file(&open_folder(&home, id, uid)?, &name, uid, &lines))
}

fn open_folder(parent: &File, number: u32, uid: u32) -> Result<File> {
    let name = &*number.to_string();
    match mkdirat(parent, name, Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(errno) => return Err(errno).context("root must be able to write there"),
    }
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty());
    let folder = File::from(folder.with_context(|| format!("{name} is not a folder; remove it"))?);
    let meta = folder.metadata()?;
    if meta.uid() != uid {
        // Only what this, or another node, has just made is given away.
        let is_empty = nix::dir::Dir::from_fd(folder.try_clone()?.into())?.iter().count() <= 2;
        let is_new = meta.uid() == ROOT && is_empty;
        ensure!(is_new || folder.metadata()?.uid() == uid, "{name} is another user's; remove it");
        give(&folder, uid)?;
    }
    Ok(folder)
}

fn replace_file(folder: &File, name: &str, uid: u32, lines: &str) -> Result<()> {
    let draft = &*format!(".{name}.new");
    _ = unlinkat(folder, draft, UnlinkatFlags::NoRemoveDir);
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(folder, draft, flags, Mode::S_IRUSR)?);
    file.write_all(lines.as_bytes())?;
    give(&file, uid)?;
    drop(file);
    Ok(renameat(folder, draft, folder, name)?)
}

fn give(file: &File, uid: u32) -> Result<()> {
    fchown(file, Some(uid), None).context("root must be able to change owners there")
}

/// The users who have a folder for the job. Any user can make one.
pub fn claimants(dir: &Path, job: &JobRef) -> Result<Vec<u32>> {
    check(dir)?;
    let uids = list(dir)?.into_iter().filter_map(|home| home.file_name()?.to_str()?.parse().ok());
    Ok(uids.filter(|uid| dir.join(format!("{uid}/{}", job.id)).is_dir()).collect())
}

/// What one user's folder has of the job, from every node that has exported it. It can speak only
/// for that user's jobs. The tracer's own events repeat among them.
pub fn read(dir: &Path, uid: u32, job: &JobRef) -> Result<Found> {
    check(dir)?;
    let mut found = Found::default();
    for path in list(&dir.join(format!("{uid}/{}", job.id)))? {
        match read_file(&path, uid) {
            Ok(file) if file.iter().any(|event| job.may_match(event)) => found.events.extend(file),
            Ok(_) => {}
            Err(error) => {
                log::warn!("cannot read {}: {error:#}", Text::from(&*path.to_string_lossy()));
                found.could_not_read(&path);
            }
        }
    }
    Ok(found)
}

/// The events of the user's jobs with the highest ids. What cannot be read is passed over.
pub fn latest(dir: &Path, uid: u32) -> Vec<Event> {
    let home = dir.join(uid.to_string());
    let folders = list(&home).into_iter().flatten();
    let ids: BTreeSet<u32> =
        folders.filter_map(|it| it.file_name()?.to_str()?.parse().ok()).collect();
    let files = ids.iter().rev().flat_map(|id| list(&home.join(id.to_string()))).flatten();
    files.take(LATEST_FILES).flat_map(|path| read_file(&path, uid)).flatten().collect()
}

fn check(dir: &Path) -> Result<()> {
    fs::metadata(dir)
        .map(drop)
        .with_context(|| format!("cannot read the export folder {}", dir.display()))
}

/// Empty if there is no such folder.
fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    match entries {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => entries.with_context(|| format!("cannot list {}", dir.display())),
    }
}

/// Passes over what the daemon cannot have written for this user, for root reads these too.
fn read_file(path: &Path, uid: u32) -> Result<Vec<Event>> {
    let meta = path.symlink_metadata()?;
    if !meta.is_file() || meta.uid() != uid || path.extension() != Some("jsonl".as_ref()) {
        return Ok(Vec::new());
    }
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags.bits()).open(path)?;
    let mut events = Vec::new();
    for line in BufReader::new(file.take(FILE_BYTES)).split(b'\n') {
        let mut event: Event =
            serde_json::from_slice(&line?).ok().context("it has been altered")?;
        if event.in_a_job() || event.lost.is_some() {
            event.user.get_or_insert(uid.into());
        }
        events.extend(event.uid().is_none_or(|owner| owner == uid).then_some(event));
    }
    Ok(events)
}
