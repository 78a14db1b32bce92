//! The end of an explanation or report: what to change.

use super::{
    Context,
    page::{Page, REMEDY, styled},
    phrase::{self, capital, join, or_blank, percent, the_job},
    victim,
};
use crate::{
    analysis::{
        Job,
        advice::{self, Alternative, Fit, MARGIN_PERCENT, NextRun, Remedy, Room, Sizing},
    },
    event::{Cause, Event, Size},
};

/// Advice for the first kill, and for the first of the others that needs another remedy.
pub fn after_kills(page: &mut Page, first: &Event, others: &[&Event], context: &Context) {
    page.end_block();
    if let Some(text) = remedy(first) {
        page.say(text);
    }
    if matches!(first.cause(), Some(Cause::Newer(_))) {
        page.say("A newer oomtrace named the cause. Use that release for advice.");
    }
    let unlike = advice::with_another_remedy(first, others);
    if let Some((kill, text)) = unlike.and_then(|kill| Some((kill, remedy(kill)?))) {
        let cause = phrase::aside([kill.cause().map(victim::cause_in_brief).map(String::from)]);
        let full = or_blank(victim::what_was_full(kill));
        page.say(format!("For {}, {full}{cause}. {text}", phrase::process(kill)));
    }
    if advice::has_gpus(first) {
        page.say("This was the host's memory, not a GPU's: a larger GPU would not help.");
    }
    site(page, context);
}

fn site(page: &mut Page, context: &Context) {
    if let Some(line) = &context.site_advice {
        page.say(&**line);
    }
}

fn remedy(kill: &Event) -> Option<String> {
    let oom = kill.oom.as_ref()?;
    let job = the_job(kill);
    let needs = |who: &str| {
        let swap = oom.kinds.swap_bytes.filter(|&swap| swap > 0);
        format!(
            "{} needs more than {}{}{}; a kill cannot show how much more.",
            capital(who),
            phrase::size(oom.limit_bytes),
            if kill.slurm.is_some() { " a node" } else { "" },
            or_blank(swap.map(|swap| format!(" and the {} that it had in swap", Size(swap)))),
        )
    };
    Some(match Remedy::of(kill)? {
        Remedy::More(room) => {
            join([Some(needs(job)), Some(capital(&attempt(room, kill))), alternative(kill)], " ")
        }
        Remedy::MoreForStep { room, within_job } => {
            let job = match (room, within_job) {
                (Room::Exhausted, _) => "",
                (_, true) => " That goes on the step's srun; the job has room for it.",
                (_, false) => " That goes on the step's srun, and the job must have as much.",
            };
            format!("{} {}{job}", needs("the step"), capital(&attempt(room, kill)))
        }
        Remedy::ShareBetweenSteps(room) => format!(
            "Steps that run at once share the job's limit. Run them one after another, or make \
             room for all: {}",
            attempt(room, kill)
        ),
        Remedy::FindLeak(room) => format!(
            "Memory grew steadily up to the kill. If it should have levelled off, look for a leak: \
             more memory only delays the kill. If the growth is meant, {}",
            attempt(room, kill)
        ),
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
        Remedy::MapLess => "Page tables grow with the address space that is touched, however \
             thinly, and each process has its own. Keep sparse data compact, use huge pages, or \
             let fewer processes map the same large region."
            .into(),
        Remedy::DrainSockets => "Data counts as memory from when it is sent until it is read. Read \
             it sooner, keep fewer connections open, or make their buffers smaller."
            .into(),
        Remedy::ReleaseKernelMemory => {
            "The kernel holds this memory on the programs' behalf. Look \
             for great numbers of files, pipes, local sockets, threads or mappings, and release them \
             sooner."
                .into()
        }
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
    })
}

const ELSEWHERE: &str = "Use a node with more memory, more nodes, or a smaller problem.";

/// A sentence in lower case that offers a request.
fn attempt(room: Room, event: &Event) -> String {
    let node = phrase::size(event.host.memory_bytes);
    match room {
        Room::Enough(ask) => format!("try {}.", styled(REMEDY, ask)),
        Room::Scarce(ask) => {
            format!("try {}, which is nearly all of this node's {node}.", styled(REMEDY, ask))
        }
        Room::Exhausted => format!("this node, with {node}, has no more to give. {ELSEWHERE}"),
    }
}

fn alternative(kill: &Event) -> Option<String> {
    Some(match Alternative::of(kill)? {
        Alternative::FewerProcesses => "Or run fewer processes on a node at once.".into(),
        Alternative::EvenOut { task } => {
            format!("Or find why task {task} held so much more than the others.")
        }
    })
}

/// The request for next time.
pub fn after_a_run(page: &mut Page, jobs: &[Job], who: &str, context: &Context) {
    page.end_block();
    match NextRun::after(jobs) {
        None => return,
        // `oomtrace run` has just explained the kill, advice and all.
        Some(NextRun::AvoidKill { kill, .. }) if kill.run.is_some() => return,
        Some(NextRun::AvoidKill { kill, all }) => return after_kills(page, kill, &all, context),
        Some(NextRun::PeakCutShort) => {
            page.say("A kill cut the peak short, so it cannot show what to ask for.");
        }
        Some(NextRun::PeakUncertain) => page.say(
            "The true peak may be higher, so it is not safe to ask for less on these figures.",
        ),
        Some(NextRun::Request { sizing, is_running, job }) => {
            page.say(request(&sizing, who, is_running, job));
        }
    }
    site(page, context);
}

fn request(sizing: &Sizing, who: &str, running: bool, event: &Event) -> String {
    let (peak, limit) = (Size(sizing.peak), phrase::size(sizing.limit));
    let share = or_blank(sizing.limit.map(|limit| percent(sizing.peak, limit)));
    let who = if running { format!("So far {who}") } else { capital(who) };
    let finding = match sizing.fit {
        _ if sizing.limit.is_none() => format!("{who} had no limit, and used {peak}."),
        Fit::Loose => format!("{who} had {limit} and used only {peak} ({share})."),
        Fit::Good => format!("{who} used {share} of its {limit}, which is a good fit."),
        Fit::Tight => {
            format!("{who} needed {share} of its {limit}, which is too close for safety.")
        }
        Fit::Slowed => format!("{who} lost time because {limit} was too little."),
    };
    let margin = sizing.fixed_margin.map_or(format!("{MARGIN_PERCENT}%"), |n| Size(n).to_string());
    let offer = match sizing.room {
        Room::Enough(ask) if sizing.fit != Fit::Slowed => format!(
            "{} {}: the peak plus {margin}, rounded up.",
            match sizing.fit {
                _ if running => "If it grows no further, ask for",
                Fit::Good => "The least to ask for is",
                _ => "Ask for",
            },
            styled(REMEDY, ask)
        ),
        room => capital(&attempt(room, event)),
    };
    format!("{finding} {offer}")
}
