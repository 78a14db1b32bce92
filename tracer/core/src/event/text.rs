//! Names and arguments belong to users, and are read on root's terminal and in logs.

use std::{fmt, ops::Deref};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is safe to print. Control characters, marks that reorder or break a line, and bytes
/// that are not UTF-8 are spelled out, as `\n`, `\u{1b}` or `\xff`.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(from = "String")]
#[schemars(inline, description = "")]
pub struct Text(String);

impl Text {
    /// Cuts the text to at most `bytes`, with an ellipsis where something is missing.
    pub fn cut(mut self, bytes: usize) -> Self {
        if self.0.len() > bytes {
            self.0.truncate(self.0.floor_char_boundary(bytes.saturating_sub('…'.len_utf8())));
            self.0.push('…');
        }
        self
    }
}

fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            for c in chunk.valid().chars() {
                if is_unsafe(c) { text.extend(c.escape_default()) } else { text.push(c) }
            }
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        Self(text)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        if text.contains(is_unsafe) { text.as_str().into() } else { Self(text) }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_forge_a_line_or_drive_a_terminal_is_spelled_out() {
        let text = Text::from(&b"a\nb\x1b[2J\xff\xc2\x9b\xe2\x80\xae caf\xc3\xa9"[..]);
        assert_eq!(&*text, r"a\nb\u{1b}[2J\xff\u{9b}\u{202e} café");
    }

    #[test]
    fn text_read_from_a_log_is_made_safe_and_safe_text_is_left_alone() {
        let text: Text = serde_json::from_str(r#""a\u001b\\n""#).unwrap();
        assert_eq!(&*text, r"a\u{1b}\n");
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(&*Text::from("ééééé").cut(8), "éé…");
        assert_eq!(&*Text::from("éééé").cut(8), "éééé");
    }
}
