//! The site's options. The systemd unit reads the same file, so it is parsed as systemd does.

use std::{env, fs};

const PATH: &str = "/etc/default/oomtrace";
const PREFIX: &str = "OOMTRACE_";

/// Sets each variable of the file that the environment lacks. An empty value means no value.
///
/// # Safety
///
/// The process must have one thread.
pub unsafe fn load() {
    let file = fs::read(PATH).unwrap_or_default();
    // In reverse, because the last assignment wins.
    for (name, value) in String::from_utf8_lossy(&file).lines().rev().filter_map(assignment) {
        if env::var_os(name).is_none() {
            // SAFETY: the caller vouches that no other thread reads the environment.
            unsafe { env::set_var(name, value) };
        }
    }
    for (name, value) in env::vars_os() {
        if value.is_empty() && name.as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            // SAFETY: as above.
            unsafe { env::remove_var(name) };
        }
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=').filter(|_| !line.contains('\0'))?;
    let (name, value) = (name.trim(), value.trim());
    let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    name.starts_with(PREFIX).then(|| (name, unquoted('"').or(unquoted('\'')).unwrap_or(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_variables_are_read_and_their_quotes_are_dropped() {
        let file = "#OOMTRACE_JSON=1\nPATH=/x\n OOMTRACE_ADVICE = \"Use -p big, --mem=1T\"\r\n";
        let read: Vec<_> = file.lines().filter_map(assignment).collect();
        assert_eq!(read, [("OOMTRACE_ADVICE", "Use -p big, --mem=1T")]);
    }
}
