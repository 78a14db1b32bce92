//! Programs that have a memory setting of their own, and the value of it that fits a limit.

use crate::event::{GIB, KIB, MIB, Process, TIB};

/// The variables in which these programs find options.
pub const VARIABLES: [&str; 4] =
    ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "NODE_OPTIONS"];

#[derive(Debug, PartialEq)]
pub struct Tool {
    /// The process's name, and its subcommand if it has one.
    pub command: &'static str,
    /// The first is written as the advice spells it, up to its value.
    options: &'static [&'static str],
    /// The unit of a value that has none.
    unit: u64,
    /// The setting is for each thread, and these options count the threads.
    threads: &'static [&'static str],
    /// How much of a limit the setting may take, since the program needs more besides.
    percent: u64,
    unset: Unset,
}

/// What a program takes when it has no setting.
#[derive(Debug, PartialEq)]
enum Unset {
    /// A part of the job's limit, so that it has less room under a smaller request.
    FromLimit,
    /// What suits the node, whatever the limit.
    FromNode,
    Bytes(u64),
}

const fn tool(
    command: &'static str,
    options: &'static [&'static str],
    unit: u64,
    percent: u64,
    unset: Unset,
) -> Tool {
    Tool { command, options, unit, threads: &[], percent, unset }
}

static TOOLS: [Tool; 5] = [
    tool("java", &["-Xmx", "-XX:MaxHeapSize="], 1, 70, Unset::FromLimit),
    tool("node", &["--max-old-space-size="], MIB, 60, Unset::FromLimit),
    tool("sort", &["-S ", "--buffer-size="], KIB, 60, Unset::FromNode),
    tool("mksquashfs", &["-mem "], 1, 50, Unset::FromNode),
    Tool {
        threads: &["-@ ", "--threads="],
        ..tool("samtools sort", &["-m "], 1, 60, Unset::Bytes(768 * MIB))
    },
];

/// A victim's setting, where it is too large for the limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub tool: &'static Tool,
    /// What it was allowed for each thread. None if it chose for itself.
    pub bytes: Option<u64>,
    /// The variable that set it, if no argument did.
    pub variable: Option<String>,
    pub threads: u64,
    /// The option with a value that fits.
    pub fitting: String,
}

/// Whether a program of this name takes less when its limit is lower, and may then fail.
pub fn sizes_itself_from_limit(name: &str) -> bool {
    TOOLS.iter().any(|tool| tool.command == name && tool.unset == Unset::FromLimit)
}

impl Setting {
    /// `room` is the part of the limit that other processes left to it.
    pub fn of(process: &Process, room: u64) -> Option<Self> {
        let args: Vec<&str> = process.args.iter().skip(1).map(|arg| &**arg).collect();
        let tool = TOOLS.iter().find(|tool| match tool.command.split_once(' ') {
            Some((name, verb)) => name == &*process.name && args.first() == Some(&verb),
            None => tool.command == &*process.name,
        })?;
        let in_variable = process.env_vars.iter().rev().find_map(|assignment| {
            let (name, words) = assignment.split_once('=')?;
            Some((name, value(&Vec::from_iter(words.split(' ')), tool.options)?))
        });
        // `_JAVA_OPTIONS` overrides the arguments, which override the other variables.
        let in_args = value(&args, tool.options)
            .filter(|_| in_variable.is_none_or(|it| it.0 != "_JAVA_OPTIONS"));
        let is_whole = !process.args.is_empty() && !args.contains(&"…");
        let bytes = match (in_args.or(in_variable.map(|it| it.1)), &tool.unset) {
            (Some(text), _) => size(text, tool.unit),
            (None, Unset::Bytes(bytes)) if is_whole => Some(*bytes),
            (None, Unset::FromNode) if is_whole => None,
            (None, _) => return None,
        };
        let threads =
            value(&args, tool.threads).and_then(|it| it.parse().ok()).unwrap_or(1_u64).max(1);
        let fitting = room.saturating_mul(tool.percent) / 100 / threads / MIB;
        let fitting = if fitting >= 100 { fitting / 10 * 10 } else { fitting };
        let is_too_large = bytes
            .is_none_or(|bytes| bytes.saturating_mul(threads) > room / 100 * (tool.percent + 10));
        (is_too_large && fitting > 0).then(|| Self {
            tool,
            bytes,
            variable: in_variable.filter(|_| in_args.is_none()).map(|it| it.0.into()),
            threads,
            fitting: format!(
                "{}{fitting}{}",
                tool.options[0],
                if tool.unit == MIB { "" } else { "M" }
            ),
        })
    }

    /// The limit in which the present value would fit.
    pub fn need(&self) -> Option<u64> {
        Some((self.bytes?.saturating_mul(self.threads) / self.tool.percent).saturating_mul(100))
    }
}

/// The last value of any of these options, joined to it or in the next word.
fn value<'a>(words: &[&'a str], options: &[&str]) -> Option<&'a str> {
    let at = |at: usize, option: &str| match words[at]
        .strip_prefix(option.trim_end_matches([' ', '=']))?
    {
        "" => words.get(at + 1).copied(),
        rest => Some(rest.trim_start_matches('=')),
    };
    let mut values =
        (0..words.len()).flat_map(|word| options.iter().filter_map(move |it| at(word, it)));
    values.rfind(|value| value.starts_with(|c: char| c.is_ascii_digit()))
}

/// None for a share of the node's memory, such as `80%`.
fn size(text: &str, unit: u64) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let units = [("", unit), ("b", 1), ("k", KIB), ("m", MIB), ("g", GIB), ("t", TIB)];
    let (_, unit) =
        units.into_iter().find(|(letter, _)| text[digits.len()..].eq_ignore_ascii_case(letter))?;
    digits.parse::<u64>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Text;

    /// In 400 MiB: the MiB that it was allowed, and the option that fits.
    fn setting(line: &str, variable: &str) -> Option<(Option<u64>, String)> {
        let args: Vec<_> = line.split(' ').map(Text::from).collect();
        let process = Process {
            name: args[0].clone(),
            args,
            env_vars: vec![variable.into()],
            ..Process::default()
        };
        Setting::of(&process, 400 * MIB)
            .map(|it| (it.bytes.map(|bytes| bytes * it.threads / MIB), it.fitting))
    }

    #[test]
    fn a_setting_is_found_however_it_is_spelled() {
        for (line, variable, allowed, fitting) in [
            ("java -Xmx1g -Xmx400m Main", "JAVA_TOOL_OPTIONS=-Xmx1m", Some(400), "-Xmx280M"),
            ("java Main", "JAVA_TOOL_OPTIONS=-ea -Xmx2G", Some(2048), "-Xmx280M"),
            ("java -Xmx1m Main", "_JAVA_OPTIONS=-Xmx2G", Some(2048), "-Xmx280M"),
            ("node --max-old-space-size=900 a.js", "", Some(900), "--max-old-space-size=240"),
            ("sort -S1G a", "", Some(1024), "-S 240M"),
            ("sort --buffer-size 80% a", "", None, "-S 240M"),
            ("mksquashfs a b -mem-percent 9", "", None, "-mem 200M"),
            ("samtools sort -@ 4 a.bam", "", Some(3072), "-m 60M"),
        ] {
            assert_eq!(setting(line, variable), Some((allowed, fitting.into())), "{line}");
        }
    }

    #[test]
    fn a_setting_that_fits_or_may_be_in_the_part_that_was_cut_is_not_blamed() {
        for line in ["java -Xmx300m Main", "java Main", "samtools view a.bam", "sort a …"] {
            assert_eq!(setting(line, ""), None, "{line}");
        }
    }
}
