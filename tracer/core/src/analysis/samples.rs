//! Events for tests. Sizes are MiB, and times are seconds into the job.

use jiff::{SignedDuration, Timestamp};

use crate::{
    analysis::{
        diagnosis,
        select::{Filter, Selection},
    },
    event::{
        Action, Command, Event, Exit, GIB, Host, Kinds, Level, MIB, Memory, Oom, Parent, Point,
        Process, ProcessRow, Sender, SenderKind, Slurm, StepRow, TaskRow,
    },
};

pub const VICTIM: u32 = 31337;

pub fn mib(size: u64) -> Option<u64> {
    Some(size * MIB)
}

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(1_767_361_690, 0) + SignedDuration::from_secs(seconds)
}

pub fn event(action: Action, seconds: i64, step: Option<&str>, task: Option<u32>) -> Event {
    let slurm = Slurm {
        job_id: Some(4711),
        step: step.map(Into::into),
        task,
        node: Some("node1".into()),
        job_name: Some("train".into()),
        ..Slurm::default()
    };
    Event {
        host: Host { name: "node1".into(), memory_bytes: Some(256 * GIB) },
        slurm: Some(slurm),
        user: Some(1000.into()),
        ..Event::new(action, at(seconds))
    }
}

pub trait Edit: Sized {
    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }
}

impl<T> Edit for T {}

pub fn slurm(event: &mut Event) -> &mut Slurm {
    event.slurm.as_mut().unwrap()
}

pub fn oom(event: &mut Event) -> &mut Oom {
    event.oom.as_mut().unwrap()
}

pub fn memory(event: &mut Event) -> &mut Memory {
    event.memory.as_mut().unwrap()
}

pub fn on(node: &str, event: Event) -> Event {
    event.with(|event| (event.host.name, slurm(event).node) = (node.into(), Some(node.into())))
}

/// A minute, by tenths of a second.
pub fn history(level: impl Fn(u64) -> u64) -> Vec<Point> {
    (0..=600)
        .map(|tick| Point { ago_ms: (600 - tick) * 100, used_bytes: level(tick) * MIB })
        .collect()
}

/// The largest of these tasks of step 0 is killed a minute in, at the job's limit.
pub fn kill(limit: u64, sizes: &[u64]) -> Event {
    let mut tasks: Vec<_> = (0..).zip(sizes.iter().copied()).collect();
    tasks.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    let (victim, held) = tasks[0];
    let used: u64 = sizes.iter().sum();
    let whole = StepRow {
        step: None,
        used_bytes: used * MIB,
        peak_bytes: mib(used),
        peak_with_cache_bytes: mib(limit),
        limit_bytes: mib(limit),
    };
    let task = |&(task, size): &(u32, u64)| TaskRow {
        step: Some("0".into()),
        task: Some(task),
        rank: None,
        used_bytes: size * MIB,
        peak_bytes: mib(size),
        largest: Some("python".into()),
    };
    let process = |&(task, size): &(u32, u64)| ProcessRow {
        pid: VICTIM + task - victim,
        name: "python".into(),
        step: Some("0".into()),
        task: Some(task),
        user: Some(1000.into()),
        rank: None,
        used_bytes: size * MIB,
        shared_bytes: None,
    };
    let oom = Oom {
        level: Some(Level::Job),
        limit_bytes: mib(limit),
        usage_bytes: mib(limit),
        kinds: Kinds {
            anon_bytes: mib(used),
            kernel_bytes: mib(8),
            cache_bytes: mib(3),
            ..Kinds::default()
        },
        steps: vec![StepRow { step: Some("0".into()), ..whole.clone() }],
        job: Some(whole),
        tasks: tasks.iter().map(task).collect(),
        processes: tasks.iter().map(process).collect(),
        ..Oom::default()
    };
    Event {
        process: Some(Process { pid: VICTIM, name: "python".into(), ..Process::default() }),
        memory: Some(Memory { used_bytes: mib(held), ..Memory::default() }),
        oom: Some(Oom { cause: diagnosis::cause(&oom, Some("0")), ..oom }),
        ..event(Action::OomKill, 60, Some("0"), Some(victim))
    }
}

/// A kill with every detail: one task among four has a spike.
pub fn spike() -> Event {
    kill(300, &[20, 40, 189, 40]).with(|kill| {
        oom(kill).history = history(|tick| 119 + tick.saturating_sub(590) * 17);
        memory(kill).kinds =
            Kinds { anon_bytes: mib(189), cache_bytes: mib(2), ..Kinds::default() };
        let process = kill.process.as_mut().unwrap();
        process.args = ["python", "train.py", "--title", "big run"].map(Into::into).into();
        process.executable = Some("/usr/bin/python3.13".into());
        process.parent = Some(Parent { pid: 31330, name: "bash".into() });
    })
}

/// The end, two minutes in, of a job, or of its step, or of that step's task.
pub fn end(step: Option<&str>, task: Option<u32>, peak: u64, limit: u64) -> Event {
    let action = match (step, task) {
        (None, _) => Action::JobEnd,
        (_, None) => Action::StepEnd,
        _ => Action::TaskEnd,
    };
    event(action, 120, step, task).with(|end| {
        (end.event.start, end.event.end) = (Some(at(0)), Some(at(120)));
        end.memory =
            Some(Memory { peak_bytes: mib(peak), limit_bytes: mib(limit), ..Memory::default() });
        (end.oom_kills, end.oomtrace.complete) = (Some(0), Some(true));
    })
}

pub fn job_end(peak: u64, limit: u64) -> Event {
    end(None, None, peak, limit)
}

pub fn running(event: Event) -> Event {
    event.with(|event| event.event.action = Action::Snapshot)
}

pub fn exits(code: u8, event: Event) -> Event {
    let process =
        Process { pid: 31330, name: "bash".into(), exit_code: Some(code), ..Process::default() };
    Event { process: Some(process), ..event }
}

pub fn signalled(signal: u8, sender: &str, event: Event) -> Event {
    let (pid, user) = (Some(900), Some(0.into()));
    let sender = Some(Sender { kind: SenderKind::Process, pid, name: Some(sender.into()), user });
    let process = Process { pid: 31330, name: "bash".into(), ..Process::default() };
    Event { process: Some(process), exit: Some(Exit { signal, sender }), ..event }
}

pub fn command(name: &str, count: u64, peak: u64, seconds: f64) -> Command {
    let (cpu_seconds, wall_seconds) = (seconds * 0.9, seconds);
    Command {
        name: name.into(),
        count,
        peak_bytes: peak * MIB,
        cpu_seconds,
        wall_seconds,
        ..Command::default()
    }
}

/// The answer to an id among these events, numbered as one tracer would have.
pub fn select(asked: &str, filter: &Filter, events: &[Event]) -> Selection {
    let number = |(event, n): (&Event, u64)| event.clone().with(|event| event.event.sequence = n);
    Selection::of(&asked.parse().unwrap(), filter, events.iter().zip(1..).map(number).collect())
}

/// The same event, so many seconds later.
pub fn later(seconds: i64, event: Event) -> Event {
    let shift = |time| time + SignedDuration::from_secs(seconds);
    event.with(|it| {
        (it.event.start, it.event.end) = (it.event.start.map(shift), it.event.end.map(shift));
        it.timestamp = shift(it.timestamp);
    })
}
