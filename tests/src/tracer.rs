//! A running `oomtrace` and the events that it has written.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{Fields, Output, Process, poll, wait_for};

/// How long after something happened its event may come.
pub(crate) const DELAY: Duration = Duration::from_secs(60);

pub struct Tracer {
    pid: u32,
    state: Mutex<State>,
}

struct State {
    process: Process,
    reader: BufReader<File>,
    partial_line: Vec<u8>,
    events: Vec<Value>,
}

impl Tracer {
    /// Follows a process that writes JSON events, and waits for its `tracer_start`.
    pub fn follow(process: Process) -> Self {
        let reader = BufReader::new(File::open(&process.stdout).unwrap());
        let pid = process.pid();
        let state = State { process, reader, partial_line: Vec::new(), events: Vec::new() };
        let tracer = Self { pid, state: Mutex::new(state) };
        wait_for("tracer_start", || {
            let mut state = tracer.read();
            assert!(state.process.is_running(), "the tracer ended: {}", state.process.wait());
            state.events.first().cloned()
        })
        .assert(json!({"event.action": "tracer_start"}));
        tracer
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The events so far that have these fields. `json!({})` gives them all.
    pub fn events(&self, fields: Value) -> Vec<Value> {
        self.read().events.iter().filter(|event| event.has(&fields)).cloned().collect()
    }

    /// Waits for the first event that has these fields.
    #[track_caller]
    pub fn event(&self, fields: Value) -> Value {
        let find = || self.read().events.iter().find(|event| event.has(&fields)).cloned();
        let Some(event) = poll(DELAY, find) else {
            panic!("no event with {fields}\n{}", self.read().process.stderr());
        };
        event
    }

    /// Sends the signal, and waits for the end.
    pub fn stop(&self, signal: Signal) -> Output {
        let mut state = self.read();
        state.process.signal(signal);
        state.process.wait()
    }

    fn read(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { reader, partial_line: line, events, .. } = &mut *state;
        while reader.read_until(b'\n', line).unwrap() > 0 && line.ends_with(b"\n") {
            let event = serde_json::from_slice(line);
            events.push(event.unwrap_or_else(|_| panic!("not JSON: {}", line.escape_ascii())));
            events.last().inspect(|event| crate::schema::validate(event));
            line.clear();
        }
        state
    }
}
