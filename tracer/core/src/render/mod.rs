//! Events as text for people. Everything here is a pure function of events.
//!
//! Text fits 80 columns, ends in a newline and holds ANSI styles: print it through `anstream`.

mod advice;
mod answer;
mod array;
mod caveats;
mod chart;
pub mod doctor;
mod explanation;
mod failures;
mod listing;
mod live;
mod message;
mod nodes;
mod others;
mod page;
mod phrase;
mod remedy;
mod report;
mod request;
mod rows;
mod scene;
mod table;
#[cfg(test)]
mod tests;
pub mod top;
pub mod usage;
mod victim;

pub use advice::advice;
pub use answer::{Leads, answer, no_job_named, report_on};
pub use explanation::explanation;
use jiff::tz::TimeZone;
pub use listing::{logged_kills, recent_kills, tally};
pub use live::Live;
pub use message::{about, message};
pub use report::report;

use crate::event::Text;

/// What the text depends on besides events.
#[derive(Clone, Debug)]
pub struct Context {
    pub zone: TimeZone,
    /// A line of the site's own that follows any advice.
    pub site_advice: Option<Text>,
}
