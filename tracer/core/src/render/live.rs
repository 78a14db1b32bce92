//! Events as they happen, for a person at a terminal.

use super::{
    Context,
    message::{about, message},
    page::{ALARM, FAINT, Page, styled},
    phrase::{self, or_blank},
    remedy, scene, victim,
};
use crate::{
    analysis::kills::Recent,
    event::{Action, Event, SenderKind, Size},
};

/// Explains a kill in full, and gives one line to the like kills that follow and to other events.
pub struct Live {
    context: Context,
    recent: Recent,
}

impl Live {
    pub fn new(context: Context) -> Self {
        Self { context, recent: Recent::default() }
    }

    /// None for an event that would only repeat a kill.
    pub fn render(&mut self, event: &Event) -> Option<String> {
        let sender = event.sender().map(|sender| sender.kind);
        let time = or_blank(phrase::time(event, "%H:%M:%S", &self.context));
        let time = styled(FAINT, time) + " ";
        let mut page = Page::default();
        match event.action() {
            Action::ProcessExit if sender == Some(SenderKind::OomKiller) => return None,
            Action::OomKill if self.recent.is_repeat(event) => {
                let used = or_blank(event.used().map(|used| format!(" at {}", Size(used))));
                let text =
                    format!("{} {} too{used}", phrase::process(event), styled(ALARM, "killed"));
                page.hang(&time, &about(event, &text));
            }
            Action::OomKill => {
                page.line("");
                victim::headline(&mut page, event, &self.context);
                victim::facts(&mut page, event);
                scene::write(&mut page, event);
                remedy::write(&mut page, &[event], &self.context);
                return Some(page.finish().trim_end().to_owned() + "\n\n");
            }
            _ => page.hang(&time, &message(event)),
        }
        for note in &event.notes {
            page.hang("   note: ", note);
        }
        Some(page.finish())
    }
}
