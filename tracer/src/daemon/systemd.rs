//! Tells systemd that the daemon is ready, and then that its loop still turns. See sd_notify(3).

use std::{
    env, io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

pub fn notify(state: &str) {
    if let Err(error) = send(state) {
        log::warn!("cannot send {state} to systemd: {error}");
    }
}

/// How long the unit's `WatchdogSec` lets the daemon go without a word.
pub fn watchdog() -> Option<Duration> {
    env::var("WATCHDOG_USEC").ok()?.parse().ok().filter(|&time| time > 0).map(Duration::from_micros)
}

fn send(state: &str) -> io::Result<()> {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(state.as_bytes(), &address).map(drop)
}
