//! The end of an explanation: what would have kept the process alive.

use super::{
    Context,
    page::{Page, REMEDY, styled},
    phrase::{self, capital, count, join, or_blank, percent, the_job},
    victim,
};
use crate::{
    analysis::{
        advice::{self, Alternative, Ask, Basis, Increase, Remedy, Room},
        full::Full,
        tools::Setting,
    },
    event::{Cause, Event, Oom, Size},
};

const ELSEWHERE: &str = "Use a node with more memory, more nodes, or a smaller problem.";

/// Advice for the kill whose remedy goes furthest, and for the first that needs another remedy.
pub fn write(page: &mut Page, kills: &[&Event], context: &Context) {
    let Some(first) = advice::furthest(kills) else { return };
    page.end_block();
    remedy(first).into_iter().for_each(|text| page.say(text));
    if matches!(first.cause(), Some(Cause::Newer(_))) {
        page.say("A newer oomtrace named the cause. Use that release for advice.");
    }
    if let Some(kill) = advice::with_another_remedy(first, kills)
        && let text @ [_, ..] = &remedy(kill)[..]
    {
        let cause = phrase::aside([kill.cause().map(victim::cause_in_brief).map(String::from)]);
        let full = or_blank(victim::what_was_full(kill));
        page.say(format!("For {}, {full}{cause}. {}", phrase::process(kill), text.join(" ")));
    }
    if advice::has_gpus(first) {
        page.say("This was the host's memory, not a GPU's: a larger GPU would not help.");
    }
    site(page, context);
}

pub fn site(page: &mut Page, context: &Context) {
    if let Some(line) = &context.site_advice {
        page.say(&**line);
    }
}

/// Each paragraph of the advice.
fn remedy(kill: &Event) -> Vec<String> {
    let (Some(oom), Some(remedy)) = (&kill.oom, Remedy::of(kill)) else { return Vec::new() };
    let job = the_job(kill);
    vec![match remedy {
        Remedy::More(increase, alternative) => return more(kill, oom, &increase, alternative),
        Remedy::RemoveFiles => {
            let place = oom
                .mounts
                .first()
                .map_or("tmpfs, such as /dev/shm,".into(), |m| phrase::name(&m.path));
            format!(
                "Files in {place} count as memory until they are deleted, even after the program \
                 that wrote them has ended. Delete them sooner, or write them to a disk."
            )
        }
        Remedy::FlushWrites => format!(
            "{} wrote faster than the storage took it. Call fsync now and then, write with \
             O_DIRECT, or write to a faster file system.",
            if kill.in_a_job() { capital(job) } else { "The programs".into() }
        ),
        Remedy::RaiseCgroup if kill.in_a_job() => format!(
            "Raise that limit where it is set, such as in a container's options. A larger request \
             for {job} would not help."
        ),
        Remedy::RaiseCgroup => {
            "This was not a Slurm job's limit. Raise it where it is set, such as \
             in MemoryMax= of a systemd unit, or find why the programs in it grew."
                .into()
        }
        Remedy::LoosenBinding => "A process was bound to part of the node's memory, and a larger \
             request would not help. Check --mem-bind, numactl --membind and the cpuset, or spread \
             the tasks over the NUMA nodes."
            .into(),
        Remedy::Shrink => format!(
            "{} itself held most of that memory, so a larger request would not help. {ELSEWHERE}",
            capital(job)
        ),
        Remedy::Retry => format!(
            "No limit of {job}'s was reached, so a larger request would not help. Run it again, and \
             tell the administrators that {} ran short.",
            Some(kill.node_name()).filter(|node| !node.is_empty()).unwrap_or("the node")
        ),
        Remedy::RelieveNode => "No limit stopped this before the node ran out. Put what holds the \
             memory under a limit; on a compute node, keep some back with MemSpecLimit."
            .into(),
    }]
}

/// What was seen, and then the remedies with the better one first.
fn more(
    kill: &Event,
    oom: &Oom,
    increase: &Increase,
    alternative: Option<Alternative>,
) -> Vec<String> {
    let ask = request(kill, increase);
    let first = match alternative {
        Some(Alternative::Setting(setting)) => {
            return vec![too_large(&setting), format!("Or leave it as it is, and {ask}")];
        }
        Some(Alternative::FindLeak(growth)) => format!(
            "Memory grew by {} for the last {}. If it should have levelled off, look for a leak: \
             more memory only delays the kill. If the growth is meant,",
            phrase::rate(growth.bytes_per_second),
            phrase::seconds(growth.seconds as f64)
        ),
        Some(Alternative::StepsInTurn) => "Steps that run at once share the job's limit. Run them one after another, or".into(),
        Some(Alternative::FewerWorkers { name, count: workers, cpus }) => format!(
            "There were {workers} × {} on {}. Start no more workers than SLURM_CPUS_ON_NODE, or",
            phrase::name(&name),
            count(cpus, "CPU")
        ),
        Some(Alternative::Release(Cause::PageTables)) => "Page tables grow with the address space \
             that is touched, however thinly, and each process has its own. Keep sparse data \
             compact, use huge pages, let fewer processes map the same large region, or"
            .into(),
        Some(Alternative::Release(Cause::Sockets)) => "Data counts as memory from when it is sent \
             until it is read. Read it sooner, keep fewer connections open, make their buffers \
             smaller, or"
            .into(),
        Some(Alternative::Release(_)) => "The kernel holds this memory on the programs' behalf. Look \
             for great numbers of files, pipes, local sockets, threads or mappings, and release them \
             sooner, or"
            .into(),
        Some(Alternative::FewerProcesses) => {
            return vec![seen(kill, oom, increase), capital(&ask) + " Or run fewer processes on a node at once."];
        }
        Some(Alternative::EvenOut { task }) => {
            let or = format!(" Or find why task {task} held so much more than the others.");
            return vec![seen(kill, oom, increase), capital(&ask) + &or];
        }
        None => return vec![seen(kill, oom, increase), capital(&ask)],
    };
    vec![format!("{first} {ask}")]
}

fn too_large(Setting { tool, bytes, variable, threads, fitting }: &Setting) -> String {
    let (command, fitting) = (tool.command, styled(REMEDY, fitting));
    let Some(bytes) = bytes else {
        return format!(
            "{command} sizes its buffers for the node, not for the limit. Give it {fitting}."
        );
    };
    let each = or_blank((*threads > 1).then(|| format!(" for each of {threads} threads")));
    let (by, within) = variable
        .as_ref()
        .map_or_else(Default::default, |it| (format!(" by {it}"), format!(" in {it}")));
    format!(
        "{command} was allowed {}{each}{by}, and needs more besides. Set {fitting}{within}. If that \
         setting is computed from the request, more memory will not help.",
        Size(*bytes)
    )
}

fn seen(kill: &Event, oom: &Oom, increase: &Increase) -> String {
    let who = if Full::of(kill) == Some(Full::Step) { "the step" } else { the_job(kill) };
    let swap = oom.kinds.swap_bytes.filter(|&swap| swap > 0);
    let needs = format!(
        "{} needs more than {}{}{}",
        capital(who),
        phrase::size(oom.limit_bytes),
        if kill.slurm.is_some() { " a node" } else { "" },
        or_blank(swap.map(|swap| format!(" and the {} that it had in swap", Size(swap)))),
    );
    let outlook = match increase.estimate.basis {
        Basis::InSight { .. } => oom.outlook.unwrap_or_default(),
        Basis::Multiple { .. } => return needs + ", and nothing shows how much more.",
        _ => return needs + ".",
    };
    let block = outlook.block.map(|block| {
        let is_victim = kill.process.as_ref().is_some_and(|victim| victim.pid == block.pid);
        let who = if is_victim {
            phrase::name(&kill.process_name()).to_string()
        } else {
            format!("Process {}", block.pid)
        };
        let others = (outlook.filling > 1)
            .then(|| format!(" {} filling theirs.", were(outlook.filling - 1, "other")));
        let (size, filled) = (Size(block.bytes), percent(block.filled_bytes, block.bytes));
        format!("{who} was filling a block of {size}, and had filled {filled}.{}", or_blank(others))
    });
    let behind = (outlook.behind > 0).then(|| {
        format!(
            "{} still growing, and behind by {}.",
            were(outlook.behind, "sibling"),
            Size(outlook.behind_bytes)
        )
    });
    join([Some(needs + "."), block, behind], " ")
}

/// `3 siblings were`
fn were(number: u64, noun: &str) -> String {
    format!("{} {}", count(number, noun), if number == 1 { "was" } else { "were" })
}

/// A sentence in lower case that offers the request, and says what it rests on.
fn request(kill: &Event, Increase { estimate, job, step }: &Increase) -> String {
    let times = |tenths: u64| format!("about {} times", tenths as f64 / 10.0);
    let is_repeat = kill.oom.as_ref().and_then(|oom| oom.earlier?.killed_at_bytes);
    let basis = match estimate.basis {
        Basis::EarlierRun { job_id, needed } => {
            format!("job {job_id} of the same name ran to its end in {}", Size(needed))
        }
        Basis::Setting => "room for that setting".into(),
        Basis::Growth { seconds, bytes } => format!(
            "by its time limit, {} later, it would hold {}",
            phrase::seconds(seconds as f64),
            Size(bytes)
        ),
        Basis::InSight { bytes, tenths: 10 } => format!("room for the {} in sight", Size(bytes)),
        Basis::InSight { bytes, tenths } => {
            format!("{} the {} in sight, since more may follow", times(tenths), Size(bytes))
        }
        Basis::Multiple { tenths } => match is_repeat
            .filter(|&at| Some(at) > kill.oom.as_ref().and_then(|oom| oom.limit_bytes))
        {
            Some(at) => format!("{} the {} at which it was killed before", times(tenths), Size(at)),
            None => format!("{} as much", times(tenths)),
        },
    };
    match (*step, *job) {
        (Some(Room::Enough(step) | Room::Scarce(step)), job) => {
            let job = job.map_or("The job has room for that.".into(), |job| {
                format!("For the job, {}", offer(job, None))
            });
            format!(
                "try {} on the step's srun, in place of its own memory option: {basis}. {job}",
                styled(REMEDY, step)
            )
        }
        (Some(room), _) | (None, Some(room)) => offer(room, Some(&basis)),
        (None, None) => String::new(),
    }
}

/// `--mem=450M in place of --mem-per-cpu`
pub fn option(ask: Ask) -> String {
    styled(REMEDY, ask) + &or_blank(ask.replaces.map(|old| format!(" in place of {old}")))
}

/// A sentence in lower case.
pub fn offer(room: Room, basis: Option<&str>) -> String {
    match room {
        Room::Enough(ask) => {
            format!("try {}{}.", option(ask), or_blank(basis.map(|it| format!(": {it}"))))
        }
        Room::Scarce(ask) => {
            format!("try {}, which is about all that a job can have on this node.", option(ask))
        }
        Room::Exhausted(most) => {
            format!("note that a job can have only {} on this node. {ELSEWHERE}", Size(most))
        }
    }
}
