//! Job and step ids as Slurm's tools print them.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{Event, Slurm, Text};

/// A job as a person names it, perhaps with a step: `123`, `123.batch`, `123_7`, `123+1`,
/// `123_7.0` or `StepId=123.0`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct JobRef {
    /// The number in front. With a `part` it is the id of the whole array or heterogeneous job.
    pub id: u32,
    pub part: Option<Part>,
    step: Option<Text>,
}

/// One of the jobs that share an id. Each has a job id of its own too, which its cgroups carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// `123_7`
    ArrayElement(u32),
    /// `123+1`
    HetComponent(u32),
}

impl JobRef {
    pub fn step(&self) -> Option<&Text> {
        self.step.as_ref()
    }

    pub fn without_step(&self) -> Self {
        Self { step: None, ..*self }
    }

    /// Whether the event is in the step that was asked for. With no step, any event is.
    pub fn covers_step(&self, event: &Event) -> bool {
        self.step.is_none() || event.step() == self.step()
    }

    /// Whether the event is of this job and in the step that was asked for.
    pub fn covers(&self, event: &Event) -> bool {
        self.matches(event) && self.covers_step(event)
    }

    /// Whether the event is of this job, in any step. A bare id takes in every element of the
    /// array, and every component of the heterogeneous job, that has that id.
    pub fn matches(&self, event: &Event) -> bool {
        event.slurm.as_ref().is_some_and(|slurm| self.names(slurm))
    }

    /// As [`Self::matches`], but a claim to be an array's element is enough.
    pub fn may_match(&self, event: &Event) -> bool {
        event.slurm.as_ref().is_some_and(|slurm| self.names(slurm) || self.is_claimed_by(slurm))
    }

    pub(crate) fn names(&self, slurm: &Slurm) -> bool {
        let id = Some(self.id);
        match self.part {
            None => [slurm.job_id, slurm.array_job_id, slurm.het_job_id].contains(&id),
            Some(Part::ArrayElement(n)) => {
                (slurm.array_job_id, slurm.array_task_id) == (id, Some(n))
            }
            Some(Part::HetComponent(n)) => (slurm.het_job_id, slurm.het_offset) == (id, Some(n)),
        }
    }

    pub(crate) fn is_claimed_by(&self, slurm: &Slurm) -> bool {
        slurm.unconfirmed.is_some_and(|claims| {
            let element = claims.array_task_id.map(Part::ArrayElement);
            claims.array_job_id == Some(self.id) && (self.part.is_none() || self.part == element)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let text = match text.split_once('=') {
            Some((key, id)) if matches!(&*key.to_ascii_lowercase(), "jobid" | "stepid") => id,
            _ => text,
        };
        let (job, step) = match text.split_once('.') {
            Some((job, step)) => (job, Some(is_step(step).then(|| step.into())?)),
            None => (text, None),
        };
        let (id, part) = job.split_at(job.find(['_', '+']).unwrap_or(job.len()));
        let part = match part {
            "" => None,
            _ if let Some(n) = number(part, "_") => Some(Part::ArrayElement(n)),
            _ => Some(Part::HetComponent(number(part, "+")?)),
        };
        Some(Self { id: number(id, "")?, part, step })
    }
}

/// The number after `prefix`, as the 7 of `job_7`.
pub fn number(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'))?.parse().ok()
}

/// Whether Slurm could give a step this name.
pub fn is_step(step: &str) -> bool {
    is_numbered(step) || matches!(step, "batch" | "extern" | "interactive")
}

pub fn is_numbered(step: &str) -> bool {
    step.splitn(2, '+').all(|part| number(part, "").is_some())
}

impl From<u32> for JobRef {
    fn from(id: u32) -> Self {
        Self { id, part: None, step: None }
    }
}

impl FromStr for JobRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim()).ok_or_else(|| {
            let text = Text::from(text).cut(40);
            format!("\"{text}\" is not a job id: write one such as 123, 123.batch, 123_7 or 123+1")
        })
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.id)?;
        match self.part {
            Some(Part::ArrayElement(n)) => write!(f, "_{n}")?,
            Some(Part::HetComponent(n)) => write!(f, "+{n}")?,
            None => {}
        }
        self.step.iter().try_for_each(|step| write!(f, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn job(text: &str) -> JobRef {
        text.parse().unwrap()
    }

    fn matching(slurm: Slurm) -> Vec<&'static str> {
        let event = Event { slurm: Some(slurm), ..Event::default() };
        let ids = ["120", "120_0", "120_1", "120+0", "120+1", "121", "121.batch", "121_1", "12"];
        ids.into_iter().filter(|id| job(id).matches(&event)).collect()
    }

    #[test]
    fn the_key_that_slurm_prints_before_an_id_is_dropped() {
        assert_eq!(job("StepId=123.0"), job("123.0"));
        assert_eq!(job(" JobID=123\r\n"), JobRef::from(123));
        assert_eq!(job("123_7.batch").step(), Some(&"batch".into()));
    }

    #[test]
    fn a_file_name_or_a_range_is_not_an_id() {
        for text in ["", "+1", "123.", "123.out", "slurm-123", "123_[1-4]", "1_2+3", "4294967296"] {
            assert!(text.parse::<JobRef>().unwrap_err().contains("is not a job id"), "{text}");
        }
    }

    #[test]
    fn an_array_element_answers_to_its_own_id_to_its_index_and_to_the_arrays_id() {
        let (job_id, array_job_id, array_task_id) = (Some(121), Some(120), Some(1));
        let slurm = Slurm { job_id, array_job_id, array_task_id, ..Slurm::default() };
        assert_eq!(matching(slurm), ["120", "120_1", "121", "121.batch"]);
    }

    #[test]
    fn a_component_answers_to_its_own_id_to_its_offset_and_to_the_leaders_id() {
        let (job_id, het_job_id, het_offset) = (Some(121), Some(120), Some(1));
        let slurm = Slurm { job_id, het_job_id, het_offset, ..Slurm::default() };
        assert_eq!(matching(slurm), ["120", "120+1", "121", "121.batch"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_id_prints_and_travels_as_it_was_written(
            text in r"[1-9][0-9]{0,8}([_+][1-9][0-9]{0,5})?(\.(batch|extern|[0-9]{1,3}(\+[0-9])?))?"
        ) {
            prop_assert_eq!(job(&text).to_string(), &*text);
            let json = serde_json::to_string(&job(&text)).unwrap();
            prop_assert_eq!(serde_json::from_str::<JobRef>(&json).unwrap(), job(&text));
        }

        #[test]
        fn any_text_is_an_id_or_gets_a_short_refusal(text in r"[0-9._+=]{0,12}|.{0,200}") {
            match text.parse::<JobRef>() {
                Ok(id) => prop_assert_eq!(job(&id.to_string()), id),
                Err(refusal) => prop_assert!(refusal.len() < 120),
            }
        }
    }
}
