//! Events as text for people. Everything here is a pure function of events.
//!
//! Text fits 80 columns, ends in a newline and holds ANSI styles: print it through `anstream`.

mod advice;
mod array;
mod chart;
pub mod doctor;
mod explanation;
mod live;
mod message;
mod nodes;
mod others;
mod page;
mod phrase;
mod report;
mod rows;
mod scene;
mod table;
pub mod top;
pub mod usage;
mod victim;

pub use explanation::explanation;
use jiff::tz::TimeZone;
pub use live::Live;
pub use message::message;
pub use report::report;

use crate::text::Text;

/// What the text depends on besides events.
#[derive(Clone, Debug)]
pub struct Context {
    pub zone: TimeZone,
    /// A line of the site's own that follows any advice.
    pub site_advice: Option<Text>,
}

impl Context {
    /// This machine's time zone, and the line in `OOMTRACE_ADVICE`.
    pub fn local() -> Self {
        let line = std::env::var_os("OOMTRACE_ADVICE").filter(|line| !line.is_empty());
        Self {
            zone: TimeZone::system(),
            site_advice: line.map(|line| line.as_encoded_bytes().into()),
        }
    }
}
