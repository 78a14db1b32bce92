//! Finds what Slurm said in a job's output or in a pasted message, in any release's wording.

use std::{
    collections::{HashMap, HashSet},
    io::Read,
    sync::LazyLock,
};

use anyhow::Result;
use memchr::memmem::Finder;
use oomtrace_core::event::{JobRef, Mention, MentionKind, Text};
use regex_lite::Regex;

use crate::history::input;

/// Different mentions of one kind beyond this many are left out.
pub const MAX_PER_KIND: usize = 1_000;

/// How far a message can reach on either side of its clue.
const REACH_BYTES: usize = 160;

/// A pattern is tried only around its clue, because a job's output can run to gigabytes.
struct Wording {
    kind: MentionKind,
    clue: Finder<'static>,
    pattern: Regex,
}

/// In a pattern `ID` is a job's id, and a space is any gap that wrapping and quoting can leave.
static WORDINGS: LazyLock<Vec<Wording>> = LazyLock::new(|| {
    const ID: &str = r"(?<job>\d+([_+]\d+)?(\.(\d+(\+\d+)?|batch|extern|interactive))?)";
    const DETECTED: &str = r"Detected (?<count>\d+) oom.kill event\S*( in (step |StepId=)ID)?";
    const CANCELLED: &str = r"(JOB|STEP) ID (ON (?<node>\S+) )?CANCELLED";
    let time_limit = format!(r"{CANCELLED} AT \S+ DUE TO TIME LIMIT");
    let wordings = [
        (MentionKind::OomKill, "oom-kill", DETECTED),
        (MentionKind::OomKill, "oom_kill", DETECTED),
        (
            MentionKind::OverMemoryKill,
            "exceeded ",
            r"(Job |Step |StepId=)ID exceeded (virtual )?memory",
        ),
        (
            MentionKind::ExceededAtSomePoint,
            "Exceeded ",
            r"Exceeded (job|step) memory limit at some",
        ),
        (MentionKind::OverMemoryKill, "Exceeded ", r"Exceeded job memory limit"),
        (
            MentionKind::OutOfMemory,
            "Out Of Memory",
            r"(error: (?<node>\S+): tasks? \S+ )?Out Of Memory",
        ),
        (MentionKind::OutOfMemory, "OUT_OF_ME", r"(?m)(^[\t\x20]*ID[\t\x20|,].*)?OUT_OF_ME"),
        (MentionKind::TimeLimit, "CANCELLED", &time_limit),
        (MentionKind::Cancelled, "CANCELLED", CANCELLED),
        (MentionKind::Killed, ": Killed", r"error: (?<node>\S+): tasks? \S+ Killed"),
        (MentionKind::Killed, " Killed", r"(job0*ID/slurm_script: )?line \d+: \d+ Killed"),
        (MentionKind::Killed, "(exit code 137)", r"State: \w+ \(exit code 137\)"),
        (MentionKind::Named, "StepId=", r"StepId=ID"),
        (MentionKind::Named, "JobId=", r"JobId=ID"),
        (MentionKind::Named, "Job ID: ", r"Job I[D]: ID"),
        (MentionKind::Named, " job step ", r"Terminat\w+ job step ID"),
        (MentionKind::Named, " job allocation ", r"job allocation ID"),
        (MentionKind::Named, "Submitted batch", r"Submitted batch job ID"),
    ];
    let compile = |(kind, clue, pattern): (MentionKind, &'static str, &str)| {
        let pattern = pattern.replace(' ', r"[\s>\xa0]+").replace("ID", ID);
        Wording {
            kind,
            clue: Finder::new(clue),
            pattern: Regex::new(&pattern).expect("a constant"),
        }
    };
    wordings.into_iter().map(compile).collect()
});

static STEPD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"slurmstepd-([\w.-]+):").expect("a constant"));

/// What the text says, in the order in which it first says it.
pub fn scan(text: impl Read) -> Result<Vec<Mention>> {
    let mut mentions: Vec<Mention> = Vec::new();
    let mut places: HashMap<MentionKind, HashMap<_, usize>> = HashMap::new();
    input::blocks(text, |block| {
        let is_wanted = |kind| {
            kind != MentionKind::Named || places.get(&kind).is_none_or(|it| it.len() < MAX_PER_KIND)
        };
        for mention in mentions_in(block, is_wanted) {
            let places = places.entry(mention.kind).or_default();
            let key = (mention.job.clone(), mention.node.clone());
            if let Some(&at) = places.get(&key) {
                mentions[at].count = mentions[at].count.saturating_add(mention.count);
            } else if places.len() < MAX_PER_KIND {
                places.insert(key, mentions.len());
                mentions.push(mention);
            }
        }
        Ok(())
    })?;
    let told = mentions.iter().filter(|mention| mention.kind != MentionKind::Named);
    let told: HashSet<Option<JobRef>> = told.map(|mention| mention.job.clone()).collect();
    mentions.retain(|mention| mention.kind != MentionKind::Named || !told.contains(&mention.job));
    Ok(mentions)
}

fn mentions_in(block: &[u8], is_wanted: impl Fn(MentionKind) -> bool) -> Vec<Mention> {
    let mut clues: Vec<(usize, &Wording)> = WORDINGS
        .iter()
        .filter(|wording| is_wanted(wording.kind))
        .flat_map(|wording| wording.clue.find_iter(block).map(move |at| (at, wording)))
        .collect();
    clues.sort_by_key(|&(at, _)| at);
    let mut mentions = Vec::new();
    let mut read_to = 0;
    for (at, wording) in clues {
        if at >= read_to
            && let Some((mention, length)) = wording.read(block, at)
        {
            mentions.push(mention);
            read_to = at + length;
        }
    }
    mentions
}

impl Wording {
    /// The message whose clue is at `at`, and how far it goes on from there.
    fn read(&self, block: &[u8], at: usize) -> Option<(Mention, usize)> {
        let before = String::from_utf8_lossy(&block[at.saturating_sub(REACH_BYTES)..at]);
        let after = String::from_utf8_lossy(&block[at..block.len().min(at + REACH_BYTES)]);
        let text = format!("{before}{after}");
        let (end, found) = self.pattern.captures_iter(&text).find_map(|found| {
            let span = found.get(0)?.range();
            span.contains(&(before.len() + 1)).then_some((span.end, found))
        })?;
        let field = |name| found.name(name).map(|field| field.as_str());
        let stepd = || Some(STEPD.captures(before.rsplit('\n').next()?)?.get(1)?.as_str());
        let mention = Mention {
            kind: self.kind,
            job: field("job").and_then(|id| id.parse().ok()),
            node: field("node").or_else(stepd).map(Text::from),
            count: field("count").and_then(|count| count.parse().ok()).unwrap_or(1),
        };
        Some((mention, end - before.len()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    const DETECTED: &str = "slurmstepd: error: Detected 2 oom_kill events in StepId=71.batch. Some";

    fn said(text: impl AsRef<[u8]>) -> Vec<String> {
        let word = |Mention { kind, job, node, count }| {
            let job = job.map_or("-".into(), |job| job.to_string());
            format!("{kind:?} {job} {} {count}", node.as_deref().unwrap_or("-"))
        };
        scan(text.as_ref()).unwrap().into_iter().map(word).collect()
    }

    #[test]
    fn each_wording_gives_its_kind_job_node_and_count() {
        for (line, expected) in [
            (DETECTED, "OomKill 71.batch - 2"),
            ("Detected 1 oom-kill event(s) in step 71.0 cgroup.", "OomKill 71.0 - 1"),
            ("3: slurmstepd-n2: error: Detected 9 oom-kill event(s)", "OomKill - n2 9"),
            (
                "[2026-01-02T03:04:05.678] error: Detected 1 oom_kill event in StepId=71.0+1.",
                "OomKill 71.0+1 - 1",
            ),
            ("srun: error: n[1-2]: tasks 0-2,5: Out Of Memory", "OutOfMemory - n[1-2] 1"),
            ("71_3.batch  batch  physics  4 OUT_OF_ME+  0:125", "OutOfMemory 71_3.batch - 1"),
            ("State: OUT_OF_MEMORY (exit code 0)", "OutOfMemory - - 1"),
            ("error: StepId=71.0 exceeded memory limit (9 > 8), being", "OverMemoryKill 71.0 - 1"),
            ("error: Exceeded job memory limit", "OverMemoryKill - - 1"),
            ("error: Exceeded job memory limit at some point.", "ExceededAtSomePoint - - 1"),
            (
                "*** JOB 71 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
                "TimeLimit 71 n1 1",
            ),
            ("*** STEP 71.2 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***", "Cancelled 71.2 n1 1"),
            ("srun: error: n1: task 0: Killed", "Killed - n1 1"),
            ("/var/spool/slurmd/job00071/slurm_script: line 4:  812 Killed  ./a", "Killed 71 - 1"),
            ("srun: Force Terminated StepId=71.0", "Named 71.0 - 1"),
            ("Job ID: 71", "Named 71 - 1"),
        ] {
            assert_eq!(said(line), [expected], "{line}");
        }
    }

    #[test]
    fn other_complaints_about_memory_are_not_kills() {
        let text = "srun: error: Memory specification can not be satisfied\n\
                    RuntimeError: CUDA out of memory\nquota exceeded for job 71\n";
        assert_eq!(said(text), [""; 0]);
    }

    #[test]
    fn a_message_that_a_mail_program_wrapped_and_quoted_is_whole_again() {
        let text = "> slurmstepd: error: Detected 1 oom-kill event(s) in\r\n> StepId=71.0 cgroup.";
        assert_eq!(said(text), ["OomKill 71.0 - 1"]);
    }

    #[test]
    fn repeats_are_added_up_and_a_flood_of_one_kind_hides_no_other() {
        let flood: String = (0..1_100).map(|step| format!("StepId=71.{step}\n")).collect();
        let said = said(format!("{flood}{DETECTED}\n{DETECTED}\n"));
        assert_eq!(said[MAX_PER_KIND..], ["OomKill 71.batch - 4"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_message_is_found_amid_any_bytes(before: Vec<u8>, after: Vec<u8>) {
            let text = [b"output ", &*before, DETECTED.as_bytes(), &after].concat();
            prop_assert_eq!(said(text), ["OomKill 71.batch - 2"]);
        }
    }
}
