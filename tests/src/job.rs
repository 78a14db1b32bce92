//! One Slurm job, and what the tracer said of it.

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::{Lab, PATIENCE, poll, process::read, tracer::DELAY, wait_for};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub(crate) lab: &'a Lab<'a>,
    pub id: u32,
}

impl Job<'_> {
    /// Waits until Slurm has finished the job and the tracer has written a `job_end`.
    #[track_caller]
    pub fn wait(self) -> Self {
        self.state();
        self.event("job_end", json!({}));
        self
    }

    /// Waits for Slurm's last word on the job, such as `COMPLETED` or `OUT_OF_MEMORY`.
    #[track_caller]
    pub fn state(&self) -> String {
        let start = format!("JobId={} ", self.id);
        let state = poll(PATIENCE, || {
            let log = read("/run/lab/logs/jobs.log");
            let line = log.lines().rfind(|line| line.starts_with(&start))?;
            let state = line.split(' ').find_map(|word| word.strip_prefix("JobState="))?;
            (!["REQUEUED", "PENDING"].contains(&state)).then(|| state.to_owned())
        });
        let Some(state) = state else { panic!("job {} did not end:\n{}", self.id, self.output()) };
        state
    }

    /// Ends the running attempt, and starts the next one.
    pub fn requeue(&self) {
        let lab = self.lab;
        lab.sh(lab.root, &format!("scontrol requeue {}", self.id)).ok();
        self.end();
        // Slurm holds a requeued job for two minutes, and refuses it within the second that it ended.
        let hasten = format!("sleep 2; scontrol update JobId={} StartTime=now", self.id);
        wait_for("the job to be pending", || (lab.sh(lab.root, &hasten).code == 0).then_some(()));
    }

    /// A batch job's standard output and error so far.
    pub fn output(&self) -> String {
        self.lab.read(&format!("{}.out", self.id))
    }

    /// Its events of one kind so far.
    pub fn events(&self, action: &str) -> Vec<Value> {
        self.lab.tracer().events(json!({"event.action": action, "slurm.job_id": self.id}))
    }

    /// Waits for its first event of one kind that has these fields.
    #[track_caller]
    pub fn event(&self, action: &str, mut fields: Value) -> Value {
        fields["event.action"] = json!(action);
        fields["slurm.job_id"] = json!(self.id);
        self.lab.tracer().event(fields)
    }

    pub fn kills(&self) -> Vec<Value> {
        self.events("oom_kill")
    }

    /// Waits for its first kill. Linux 7.2 may take a second victim while the first is exiting.
    #[track_caller]
    pub fn kill(&self) -> Value {
        self.event("oom_kill", json!({}))
    }

    #[track_caller]
    pub fn task_end(&self, step: &str, task: u32) -> Value {
        self.event("task_end", json!({"slurm.step": step, "slurm.task": task}))
    }

    #[track_caller]
    pub fn step_end(&self, step: &str) -> Value {
        self.event("step_end", json!({"slurm.step": step}))
    }

    #[track_caller]
    pub fn end(&self) -> Value {
        self.event("job_end", json!({}))
    }

    /// What `oomtrace explain` or `oomtrace report` tells alice of it.
    #[track_caller]
    pub fn told(&self, command: &str) -> String {
        self.lab.sh(self.lab.alice, &format!("oomtrace {command} {}", self.id)).stdout
    }

    /// The option to submit it with next time, or an empty text.
    #[track_caller]
    pub fn request(&self) -> String {
        self.told("report --request").trim().into()
    }

    /// Checks that it ran to a good end with no kill.
    #[track_caller]
    pub fn assert_passed(self) -> Self {
        let (state, kills) = (self.state(), self.kills().len());
        assert_eq!(
            (&*state, kills),
            ("COMPLETED", 0),
            "{}\n{}",
            self.output(),
            self.told("report")
        );
        self
    }

    /// How `oomtrace watch` explained its first kill to a person.
    #[track_caller]
    pub fn explanation(&self) -> String {
        let id = self.id.to_string();
        let next_entry = Regex::new(r"^\s*\d\d:\d\d:\d\d |out\sof\smemory\.").unwrap();
        let found = poll(DELAY, || {
            let text = self.lab.watch_text();
            let is_headline = |block: &str| {
                block.starts_with("Job ") && block.lines().take(1).any(|it| it.contains(&id))
            };
            let blocks = text.split("\n\n").map(|block| block.trim_start_matches('\n'));
            let mut blocks = blocks.skip_while(|block| !is_headline(block));
            let headline = blocks.next()?;
            let body: Vec<_> = blocks.take_while(|block| !next_entry.is_match(block)).collect();
            Some(format!("{headline}\n\n{}", body.join("\n\n")))
        });
        let Some(found) = found else { panic!("no job {id} in:\n{}", self.lab.watch_text()) };
        found
    }
}
