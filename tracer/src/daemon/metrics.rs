//! Serves the metrics over HTTP.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{Mutex, Semaphore},
    time::{sleep, timeout},
};

use super::{
    server::ACCEPT_AGAIN,
    service::{Handle, Service},
};

const REQUEST_BYTES: u64 = 8192;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const BIND_AGAIN: Duration = Duration::from_secs(2);
const CONNECTIONS: usize = 32;
/// After each scrape, which reads every job on the tracer's loop.
const REST: Duration = Duration::from_millis(100);

/// An address can come up long after the daemon, as by DHCP or on InfiniBand.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_failed = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                if has_failed {
                    log::warn!("metrics are now served at {address}");
                }
                return listener;
            }
            Err(error) if !has_failed => log::warn!(
                "cannot serve metrics at {address}: {error}; will keep trying (--metrics sets another address)"
            ),
            Err(_) => {}
        }
        has_failed = true;
        sleep(BIND_AGAIN).await;
    }
}

pub async fn serve(address: SocketAddr, service: Handle) {
    let listener = bind(address).await;
    let (room, service) = (Arc::new(Semaphore::new(CONNECTIONS)), Arc::new(Mutex::new(service)));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_AGAIN).await;
            continue;
        };
        let (Ok(place), service) = (room.clone().try_acquire_owned(), service.clone()) else {
            continue;
        };
        tokio::spawn(async move {
            _ = timeout(TIME_LIMIT, converse(stream, service)).await;
            drop(place);
        });
    }
}

async fn converse(mut stream: TcpStream, service: Arc<Mutex<Handle>>) -> Result<()> {
    let mut head = BufReader::new(&mut stream).take(REQUEST_BYTES).lines();
    let request = head.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while head.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => {
            let turn = service.lock_owned().await;
            let page = turn.with(Service::metrics).await?;
            tokio::spawn(async move {
                sleep(REST).await;
                drop(turn);
            });
            ("200 OK", page)
        }
        _ => ("404 Not Found", "Metrics are at /metrics.\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    Ok(stream.write_all(response.as_bytes()).await?)
}
