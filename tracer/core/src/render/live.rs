//! Events as they happen, for a person at a terminal.

use jiff::SignedDuration;

use super::{
    Context, advice,
    message::{about, message},
    others,
    page::{ALARM, FAINT, Page, styled},
    phrase::{self, or_blank},
    scene, victim,
};
use crate::event::{Action, Event, SenderKind, Size};

/// A kill is explained afresh after this long without one like it.
const MEMORY: SignedDuration = SignedDuration::from_secs(60);
const MOST_REMEMBERED: usize = 256;

/// Explains a kill in full, and gives one line to the like kills that follow and to other events.
pub struct Live {
    context: Context,
    /// The latest kill of each kind, oldest first.
    recent: Vec<Event>,
}

impl Live {
    pub fn new(context: Context) -> Self {
        Self { context, recent: Vec::new() }
    }

    /// None for an event that would only repeat a kill.
    pub fn render(&mut self, event: &Event) -> Option<String> {
        let sender = event.exit.as_ref().and_then(|exit| exit.sender.as_ref()).map(|s| s.kind);
        let time = or_blank(phrase::time(event, "%H:%M:%S", &self.context));
        let time = styled(FAINT, time) + " ";
        let mut page = Page::default();
        match event.action() {
            Action::ProcessExit if sender == Some(SenderKind::OomKiller) => return None,
            Action::OomKill if self.remember(event) => {
                let used = event.memory.as_ref().and_then(|memory| memory.used_bytes);
                let used = or_blank(used.map(|used| format!(" at {}", Size(used))));
                let text =
                    format!("{} {} too{used}", phrase::process(event), styled(ALARM, "killed"));
                page.hang(&time, &about(event, &text));
            }
            Action::OomKill => {
                page.line("");
                victim::headline(&mut page, event, &self.context);
                victim::facts(&mut page, event);
                scene::write(&mut page, event);
                advice::after_kills(&mut page, event, &[], &self.context);
                return Some(page.finish().trim_end().to_owned() + "\n\n");
            }
            _ => page.hang(&time, &message(event)),
        }
        for note in &event.notes {
            page.hang("   note: ", note);
        }
        Some(page.finish())
    }

    /// Notes the kill, and says whether one like it came shortly before.
    fn remember(&mut self, kill: &Event) -> bool {
        let cgroup = |kill: &Event| kill.oom.as_ref().and_then(|oom| oom.cgroup.clone());
        let id = |kill: &Event| kill.oom.as_ref().map(|oom| oom.id.clone());
        let is_like = |earlier: &Event| {
            (earlier.job_id(), cgroup(earlier)) == (kill.job_id(), cgroup(kill))
                && (id(earlier) == id(kill)
                    || (earlier.step() == kill.step() && others::same_reason(earlier, kill)))
        };
        self.recent.retain(|earlier| kill.timestamp.duration_since(earlier.timestamp) < MEMORY);
        let like = self.recent.iter().position(is_like);
        if let Some(at) = like.or((self.recent.len() == MOST_REMEMBERED).then_some(0)) {
            self.recent.remove(at);
        }
        self.recent.push(kill.clone());
        like.is_some()
    }
}
