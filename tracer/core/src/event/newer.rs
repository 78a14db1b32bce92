//! Login nodes lag compute nodes, so a reader meets values that its release does not have.

use serde::{Deserialize, Serialize};

/// The value of an enum that a newer release wrote. It is kept so as to be written out again, and
/// is stored in place so that those enums can be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Newer([u8; 31]);

impl From<String> for Newer {
    fn from(word: String) -> Self {
        let mut bytes = [0; 31];
        let kept = word.floor_char_boundary(bytes.len());
        bytes[..kept].copy_from_slice(&word.as_bytes()[..kept]);
        Self(bytes)
    }
}

impl From<Newer> for String {
    fn from(Newer(bytes): Newer) -> Self {
        Self::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
    }
}
