//! Data that waits in the buffers of sockets.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
};

use anyhow::Result;

use crate::memory::MIB;

/// Sends so much to itself, over as many connections as it takes, and reads none of it.
pub fn fill(mib: usize) -> Result<Vec<TcpStream>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut ends, mut sent, data) = (Vec::new(), 0, vec![1; MIB / 16]);
    while sent < mib * MIB {
        let mut sender = TcpStream::connect(listener.local_addr()?)?;
        ends.push(listener.accept()?.0);
        sender.set_nonblocking(true)?;
        while sent < mib * MIB
            && let Ok(bytes) = sender.write(&data)
        {
            sent += bytes;
        }
        ends.push(sender);
    }
    Ok(ends)
}
