//! Answers on the socket. The kernel says who is asking, and each user waits only for themselves.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::{Duration, Instant},
};

use anstream::adapter::strip_str;
use anyhow::{Context, Result};
use oomtrace_core::render;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    protocol::{Query, Reply, Request, SOCKET, Step, Timed, line},
    service::Handle,
};
use crate::{history::ROOT, host};

const REQUEST_BYTES: u64 = 512;
const TIME_TO_ASK: Duration = Duration::from_secs(2);
const TIME_TO_WAIT: Duration = Duration::from_secs(10);
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
const CONNECTIONS_A_USER: usize = 64;
/// Well below the usual limit of 1,024 descriptors. Root is let in beyond it.
const CONNECTIONS: usize = 640;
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

pub async fn serve(listener: UnixListener, service: Handle) {
    // Each connection holds a reference to its user's turns, and that is how they are counted.
    let mut users = HashMap::<u32, Arc<Semaphore>>::new();
    let connections = |turns: &Arc<Semaphore>| Arc::strong_count(turns) - 1;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_AGAIN).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        users.retain(|_, turns| connections(turns) > 0);
        let full = uid != ROOT && users.values().map(connections).sum::<usize>() >= CONNECTIONS;
        let turns = users.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(ANSWERS_A_USER)));
        if full || connections(turns) >= CONNECTIONS_A_USER {
            refuse(stream, "too many requests are open at once: try again in a moment");
        } else {
            tokio::spawn(converse(stream, uid, turns.clone(), service.clone()));
        }
    }
}

fn refuse(stream: UnixStream, reason: &str) {
    if let Ok(mut stream) = stream.into_std() {
        _ = stream.write(&line(&Reply::Error(format!("the daemon refused: {reason}"))));
    }
}

async fn converse(mut stream: UnixStream, uid: u32, turns: Arc<Semaphore>, service: Handle) {
    let mut text = Vec::new();
    let mut reader =
        BufReader::with_capacity(REQUEST_BYTES as usize, &mut stream).take(REQUEST_BYTES);
    _ = timeout(TIME_TO_ASK, reader.read_until(b'\n', &mut text)).await;
    let Ok(request) = serde_json::from_slice(&text) else {
        return refuse(stream, "it cannot read the request; restart it if it was upgraded");
    };
    let Ok(_turn) = timeout(TIME_TO_WAIT, turns.acquire()).await else {
        return refuse(stream, "your earlier requests are still being answered; try again");
    };
    let outcome = match request {
        Request::Events(query) => send_events(stream, uid, query, &service).await,
        Request::Epilog(step) => send_notice(stream, uid, step, &service).await,
    };
    if let Err(error) = outcome {
        log::debug!("no answer for user {uid}: {error:#}");
    }
    sleep(REST).await;
}

async fn send_events(stream: UnixStream, uid: u32, query: Query, service: &Handle) -> Result<()> {
    let running = if let Query::Job(job) = &query { Some(job.clone()) } else { None };
    let history = service.with(move |service| service.history(uid, running.as_ref())).await?;
    respond(stream, move |send| {
        let send = |event| send(Reply::Event(Box::new(event)));
        match &query {
            Query::Job(job) => history.job(job, send),
            Query::RecentKills => history.recent_kills(send),
        }
    })
    .await
}

async fn send_notice(stream: UnixStream, uid: u32, step: Step, service: &Handle) -> Result<()> {
    let claimed = service.with(move |service| {
        Some((service.outputs.notices.claim(uid, &step)?, service.history(uid, None)))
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
