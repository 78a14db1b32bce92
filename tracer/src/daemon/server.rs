//! Answers on the socket. The kernel says who is asking, and each user waits only for themselves.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anstream::adapter::strip_str;
use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use oomtrace_core::{
    event::{Event, JobRef},
    render,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    protocol::{Query, Reply, Request, SOCKET, Step, Timed, line},
    service::Handle,
};
use crate::host;

const REQUEST_BYTES: u64 = 512;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// A caller who is waiting for a turn is told so this often.
const STILL_WAITING: Duration = Duration::from_secs(5);
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
/// A user may have as many open as are free, so there is always room for another.
const CONNECTIONS: u64 = 4096;
/// For the probes, the outputs and the answers in progress.
const OTHER_DESCRIPTORS: u64 = 256;
const ANSWERS_A_USER: usize = 2;
/// After each answer, which bounds how often a user can call on the tracer's loop.
const REST: Duration = Duration::from_millis(5);
pub const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

/// The caller holds the daemon's lock, so a socket that exists is a dead daemon's.
pub fn bind() -> Result<UnixListener> {
    _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET).and_then(|listener| {
        fs::set_permissions(SOCKET, Permissions::from_mode(0o666)).map(|()| listener)
    });
    listener.with_context(|| format!("cannot listen at {SOCKET}"))
}

type Snapshots = Vec<Arc<Event>>;

/// One user's open connections. Each holds a reference, and that is how they are counted.
struct Caller {
    uid: u32,
    turns: Semaphore,
    /// The latest snapshots, with when they were taken and of what.
    snapshots: Mutex<Option<(Instant, JobRef, Snapshots)>>,
}

pub async fn serve(listener: UnixListener, service: Handle) {
    let (room, mut callers) = (room(), HashMap::<u32, Arc<Caller>>::new());
    let connections = |caller: &Arc<Caller>| Arc::strong_count(caller) as u64 - 1;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_AGAIN).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        callers.retain(|_, caller| connections(caller) > 0);
        let free = room.saturating_sub(callers.values().map(connections).sum());
        let new = || {
            Caller { uid, turns: Semaphore::new(ANSWERS_A_USER), snapshots: Mutex::default() }
                .into()
        };
        let caller = callers.entry(uid).or_insert_with(new);
        if connections(caller) < free {
            tokio::spawn(converse(stream, caller.clone(), service.clone()));
        } else {
            refuse(stream, "too many requests are open at once: try again in a moment");
        }
    }
}

/// How many connections there is room for, once the limit on descriptors has been raised.
fn room() -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("every process has this limit");
    let wanted = soft.max(hard.min(CONNECTIONS + OTHER_DESCRIPTORS));
    let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    limit.saturating_sub(OTHER_DESCRIPTORS).clamp(limit.min(CONNECTIONS) / 2, CONNECTIONS)
}

fn refuse(stream: UnixStream, reason: &str) {
    if let Ok(mut stream) = stream.into_std() {
        _ = stream.write(&line(&Reply::Error(format!("the daemon refused: {reason}"))));
    }
}

async fn converse(mut stream: UnixStream, caller: Arc<Caller>, service: Handle) {
    let mut text = Vec::new();
    let mut reader =
        BufReader::with_capacity(REQUEST_BYTES as usize, &mut stream).take(REQUEST_BYTES);
    _ = timeout(TIME_TO_ASK, reader.read_until(b'\n', &mut text)).await;
    let Ok(request) = serde_json::from_slice(&text) else {
        return refuse(stream, "it cannot read the request; restart it if it was upgraded");
    };
    let (uid, asked, mut turn) = (caller.uid, Instant::now(), pin!(caller.turns.acquire()));
    let _turn = loop {
        match timeout(STILL_WAITING, &mut turn).await {
            Ok(turn) => break turn,
            Err(_) if stream.try_write(&line(&Reply::Wait)).is_ok() => {}
            Err(_) => return,
        }
    };
    let outcome = match request {
        Request::Events(query) => send_events(stream, &caller, asked, query, &service).await,
        Request::Growth(id) => send_growth(stream, uid, id, &service).await,
        Request::Epilog(step) => send_notice(stream, uid, step, &service).await,
    };
    if let Err(error) = outcome {
        log::debug!("no answer for user {uid}: {error:#}");
    }
    sleep(REST).await;
}

impl Caller {
    /// The tasks of a job may all ask at once. One reading serves all who had asked before it.
    async fn snapshots(&self, job: &JobRef, asked: Instant, service: &Handle) -> Result<Snapshots> {
        let mut latest = self.snapshots.lock().await;
        if let Some((taken, of, snapshots)) = &*latest
            && *taken >= asked
            && of == job
        {
            return Ok(snapshots.clone());
        }
        let (uid, taken, wanted) = (self.uid, Instant::now(), job.clone());
        let snapshots = service.with(move |service| service.snapshots(uid, &wanted)).await?;
        *latest = Some((taken, job.clone(), snapshots.clone()));
        Ok(snapshots)
    }
}

async fn send_events(
    stream: UnixStream,
    caller: &Caller,
    asked: Instant,
    query: Query,
    service: &Handle,
) -> Result<()> {
    let snapshots = match &query {
        Query::Job(job) => caller.snapshots(job, asked, service).await?,
        Query::Like { .. } | Query::RecentKills => Vec::new(),
    };
    let uid = caller.uid;
    let history = service.with(move |service| service.history(uid, snapshots)).await?;
    respond(stream, move |send| {
        let send = |event| send(Reply::Event(Box::new(event)));
        match &query {
            Query::Job(job) => history.job(job, send),
            Query::Like { owner, name } => history.like(*owner, name, send),

            Query::RecentKills => history.recent_kills(send),
        }
    })
    .await
}

async fn send_growth(stream: UnixStream, uid: u32, id: u32, service: &Handle) -> Result<()> {
    let growth = service.with(move |service| service.growth(uid, id)).await?;
    respond(stream, move |send| growth.map(Reply::Growth).into_iter().try_for_each(send)).await
}

async fn send_notice(stream: UnixStream, uid: u32, step: Step, service: &Handle) -> Result<()> {
    let claimed = service.with(move |service| {
        Some((service.outputs.notices.claim(uid, &step)?, service.history(uid, Vec::new())))
    });
    let Some((claim, history)) = claimed.await? else {
        return respond(stream, |_| Ok(())).await;
    };
    let wanted = claim.clone();
    let outcome = respond(stream, move |send| {
        let mut kills = Vec::new();
        history.one_job(wanted.job_id, |event| {
            kills.extend(wanted.covers(&event).then_some(event));
            Ok(())
        })?;
        anyhow::ensure!(!kills.is_empty(), "the job's kills are not in the history");
        let text = render::explanation(&kills, &host::render_context());
        send(Reply::Text(strip_str(&text).to_string()))
    })
    .await;
    if outcome.is_err() {
        service.with(move |service| service.outputs.notices.give_back(claim)).await?;
    }
    outcome
}

/// Reads the store and writes to the caller on a thread that may block, an event at a time.
async fn respond(
    stream: UnixStream,
    answer: impl FnOnce(&mut dyn FnMut(Reply) -> Result<()>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    let caller = Timed::new(stream, Instant::now() + TIME_TO_ANSWER);
    let respond = move || {
        let mut caller = BufWriter::with_capacity(64 << 10, caller);
        let outcome = answer(&mut |reply| Ok(caller.write_all(&line(&reply))?));
        let last =
            outcome.as_ref().map_or_else(|e| Reply::Error(format!("{e:#}")), |()| Reply::End);
        caller.write_all(&line(&last))?;
        caller.flush()?;
        outcome
    };
    spawn_blocking(respond).await?
}
