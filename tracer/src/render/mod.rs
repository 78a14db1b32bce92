//! Events as text for people. Everything here is a pure function of events.

use crate::{event::Event, text::Text};

/// The one readable line of an event.
pub fn message(event: &Event) -> Text {
    format!("{:?}", event.action()).into()
}
