//! `oomtrace explain`

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail};
use oomtrace_core::{
    analysis::{
        Verdict,
        kills::{self, Tally},
        select::Reach,
    },
    event::{Event, JobRef, Mention, Text},
    render::{self, Context, Leads},
};

use super::{
    check,
    pick::Pick,
    print::{CANNOT_TELL, print_advised, print_json, print_text},
    sources::{Sources, ran_elsewhere},
};
use crate::{
    history::{job_output, kernel_log, logs},
    host::{self, user_name},
};

/// Of a text that complains of more jobs, only the first are explained.
const MOST_JOBS: usize = 5;

/// Say why a job lost a process, and what to change
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 for a kill, 1 for none in a job that was watched throughout on the nodes named, \
2 for an error, 3 for \"cannot tell\". With --check: 137 for a kill, and 0 for none so far.

This line at the top of a job script gives 137 after a kill, and otherwise keeps the script's status:

  trap 'oomtrace explain --check || [ $? != 137 ] || exit 137' EXIT")]
pub struct Args {
    /// A job or step (123, 123.batch, 123_7, 123+1), a job's output file, a message of Slurm's in
    /// quotes, or - to read one from standard input. Without it, recent kills are listed
    #[arg(value_name = "JOB|FILE|-")]
    subject: Option<PathBuf>,
    /// Read the kills from dmesg, journal or syslog text, or with - from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    kernel_log: Option<PathBuf>,
    /// Print the oom_kill events, one a line
    #[arg(long)]
    json: bool,
    /// In a job script: explain this job's kill on standard error, and print nothing if it had none
    #[arg(long, conflicts_with_all = ["subject", "kernel_log", "json", "from", "Pick"])]
    check: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    pick: Pick,
}

/// In the order in which one job's outcome outweighs another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Kill,
    CannotTell,
    NoKill,
}

impl Outcome {
    /// A list or a log cannot show that anybody was watching, so it gives no all-clear.
    fn of_list(has_kills: bool) -> Self {
        if has_kills { Self::Kill } else { Self::CannotTell }
    }
}

/// What the caller asked about.
enum Subject {
    Job(JobRef),
    /// What Slurm said in a text, and the jobs that it said the most telling thing of.
    Text {
        said: Vec<Mention>,
        jobs: Vec<JobRef>,
    },
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.check {
        return check::run(&args.sources, &args.pick);
    }
    let subject = match &args.subject {
        Some(argument) => Some(Subject::read(argument)?),
        None => args.sources.take_trailing_job().map(Subject::Job),
    };
    let outcome = match (&args.kernel_log, subject) {
        (Some(path), subject) => args.explain_log(path, subject)?,
        (None, Some(Subject::Job(job))) => args.explain_job(&job, None)?,
        (None, Some(Subject::Text { said, jobs })) => args.explain_text(&said, &jobs)?,
        (None, None) if args.sources.from.is_empty() => {
            args.show(args.sources.recent_kills()?, render::recent_kills)?
        }
        (None, None) => args.list_cluster()?,
    };
    Ok(match outcome {
        Outcome::Kill => ExitCode::SUCCESS,
        Outcome::NoKill => ExitCode::FAILURE,
        Outcome::CannotTell => CANNOT_TELL.into(),
    })
}

impl Subject {
    fn read(argument: &Path) -> Result<Self> {
        let words = argument.to_string_lossy();
        if let Ok(job) = words.parse() {
            return Ok(Self::Job(job));
        }
        let said = if words == "-" || argument.exists() {
            read(argument, job_output::scan)?
        } else {
            let said = job_output::scan(words.as_bytes())?;
            if said.is_empty() {
                bail!(
                    "\"{}\" is not a file, a message of Slurm's, or a job id such as 123, \
                     123.batch or 123_7",
                    Text::from(&*words).cut(200)
                );
            }
            said
        };
        let named = || said.iter().filter_map(|m| Some((m.kind, m.job.as_ref()?.without_step())));
        let most_telling = named().map(|(kind, _)| kind).min();
        let mut seen = BTreeSet::new();
        let jobs =
            named().filter(|(kind, job)| Some(*kind) == most_telling && seen.insert(job.clone()));
        let mut jobs: Vec<_> = jobs.map(|(_, job)| job).collect();
        if jobs.is_empty() {
            jobs.extend(job_in_file_name(argument));
        }
        Ok(Self::Text { said, jobs })
    }
}

/// Slurm says nothing in the output of a job whose kill it missed, but names the file after it.
fn job_in_file_name(path: &Path) -> Option<JobRef> {
    path.file_stem()?.to_str()?.strip_prefix("slurm-")?.parse().ok()
}

fn read<T>(path: &Path, parse: impl Fn(Box<dyn Read>) -> Result<T>) -> Result<T> {
    if path == "-" {
        return parse(Box::new(io::stdin())).context("cannot read standard input");
    }
    let parsed = File::open(path).map_err(Into::into).and_then(|file| parse(Box::new(file)));
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

impl Args {
    fn show(
        &self,
        mut kills: Vec<Event>,
        words: fn(&[Event], &Context) -> String,
    ) -> Result<Outcome> {
        let filter = self.pick.filter(Reach::Submission);
        kills.retain(|kill| filter.admits_event(kill));
        match self.json {
            true => print_json(kills::among(&kills))?,
            false => print_text(&words(&kills, &host::render_context()))?,
        }
        Ok(Outcome::of_list(!kills.is_empty()))
    }

    fn explain_log(&self, path: &Path, subject: Option<Subject>) -> Result<Outcome> {
        let mut kills = read(path, kernel_log::read)?;
        kills.retain(|kill| match &subject {
            Some(Subject::Job(job)) => job.covers(kill),
            Some(Subject::Text { jobs, .. }) => jobs.iter().any(|job| job.covers(kill)),
            None => true,
        });
        self.show(kills, render::logged_kills)
    }

    fn explain_text(&self, said: &[Mention], jobs: &[JobRef]) -> Result<Outcome> {
        if jobs.is_empty() && !self.json {
            print_text(&render::no_job_named(said))?;
        }
        if jobs.len() > MOST_JOBS {
            log::warn!("the text names {} jobs; these are the first {MOST_JOBS}", jobs.len());
        }
        let mut outcomes = Vec::new();
        for job in jobs.iter().take(MOST_JOBS) {
            if !outcomes.is_empty() && !self.json {
                print_text("\n")?;
            }
            let is_its = |m: &&Mention| m.job.as_ref().is_none_or(|j| j.without_step() == *job);
            let said: Vec<_> = said.iter().filter(is_its).cloned().collect();
            outcomes.push(self.explain_job(job, Some(&said))?);
        }
        Ok(outcomes.into_iter().min().unwrap_or(Outcome::CannotTell))
    }

    /// `said` is set if the id came from a text.
    fn explain_job(&self, job: &JobRef, said: Option<&[Mention]>) -> Result<Outcome> {
        let reach = if said.is_some() { Reach::Job } else { Reach::Submission };
        let selection = self.sources.job(job, &self.pick.filter_for(job, reach))?;
        let verdict = Verdict::of(&selection);
        if self.json {
            let kills =
                kills::among(selection.events.iter().filter(|event| job.covers_step(event)));
            print_advised(kills, render::advice(&selection, &host::render_context()))?;
        } else {
            let said = said.unwrap_or_default();
            let named = || said.iter().find_map(|mention| mention.node.clone());
            let ran_on =
                (verdict == Verdict::Unknown).then(|| named().or_else(|| ran_elsewhere(job)));
            let leads = Leads { said, ran_on: ran_on.flatten() };
            print_text(&render::answer(&selection, &leads, &host::render_context()))?;
        }
        Ok(match verdict {
            Verdict::Killed => Outcome::Kill,
            Verdict::Spared => Outcome::NoKill,
            Verdict::Open(_) | Verdict::Unknown => Outcome::CannotTell,
        })
    }

    fn list_cluster(&self) -> Result<Outcome> {
        let (mut tally, mut printed) = (Tally::default(), Ok(()));
        let filter = self.pick.filter(Reach::Submission);
        logs::kills(&self.sources.from, |kill| {
            if !filter.admits_event(&kill) {
                return;
            }
            if self.json && printed.is_ok() {
                printed = print_json([&kill]);
            }
            tally.add(kill);
        })?;
        printed?;
        if !self.json {
            print_text(&render::tally(&tally, user_name, &host::render_context()))?;
        }
        Ok(Outcome::of_list(tally.total() > 0))
    }
}
