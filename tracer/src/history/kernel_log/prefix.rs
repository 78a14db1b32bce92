//! Takes off what `/dev/kmsg`, `dmesg`, `journalctl`, syslog and `pdsh` put before the kernel's words.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

#[derive(Debug, Default, PartialEq)]
pub struct Line<'a> {
    pub host: Option<&'a str>,
    /// The time of day and whatever there is of a date, as the log spells them.
    pub date: Option<&'a str>,
    /// Seconds since boot, as the log spells them.
    pub uptime: Option<SignedDuration>,
    pub has_prefix: bool,
    pub text: &'a str,
}

/// When a line was logged, as far as it says.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    pub date: Option<String>,
    pub uptime: Option<SignedDuration>,
}

impl<'a> Line<'a> {
    /// Gives none for a line that another program logged.
    pub fn parse(whole: &'a str) -> Option<Self> {
        if let Some((priority, uptime, text)) = kmsg(whole) {
            // Only the kernel can log with the facility 0.
            let line = Self { uptime: Some(uptime), has_prefix: true, text, ..Self::default() };
            return (priority < 8).then_some(line);
        }
        let mut line = Self { text: whole.trim_start_matches(['>', ' ', '\t']), ..Self::default() };
        let unquoted = line.text.len();
        line.take_label();
        line.take_brackets();
        line.take_date();
        line.take_tag()?;
        line.take_brackets();
        line.has_prefix = line.text.len() < unquoted;
        Some(line)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { date: self.date.map(Into::into), uptime: self.uptime }
    }

    /// `node1: ` from pdsh or clush, `messages:12:` from grep, `<3>` or `kern  :err   : `.
    fn take_label(&mut self) {
        let (word, rest) = first_word(self.text);
        if word == "kern" {
            self.text = self.text.splitn(3, ':').last().unwrap_or_default().trim_start();
        } else if let Some(host) = word.strip_suffix(':')
            && host != "kernel"
            && (rest.starts_with('[') || date_length(rest).is_some())
        {
            (self.host, self.text) = (Some(host), rest);
        } else if let Some((_, text)) =
            self.text.strip_prefix('<').and_then(|text| text.split_once('>'))
        {
            self.text = text.strip_prefix("1 ").unwrap_or(text);
        } else {
            let starts_stamp = |text: &str| text.starts_with('[') || date_length(text).is_some();
            let mut rests = word.match_indices(':').map(|(at, _)| &self.text[at + 1..]);
            if !starts_stamp(self.text) {
                self.text = rests.find(|rest| starts_stamp(rest)).unwrap_or(self.text);
            }
        }
    }

    /// `[ 12.345678]`, `[Sat Jan  2 03:04:05 2027]`, `[  +0.000002]` or `[ T812]`, but not `[ 812]`.
    fn take_brackets(&mut self) {
        while let Some((inside, text)) =
            self.text.strip_prefix('[').and_then(|text| text.split_once(']'))
        {
            let (word, _) = first_word(inside.trim_start());
            if inside.contains(':') {
                self.date = Some(inside);
            } else if let Some(uptime) = seconds(word) {
                self.uptime = Some(uptime);
            } else if !word.starts_with(['+', 'T', 'C']) {
                return;
            }
            self.text = text.trim_start();
        }
    }

    fn take_date(&mut self) {
        if let Some(length) = date_length(self.text) {
            let (date, text) = self.text.split_at(length);
            (self.date, self.text) = (Some(date), text.trim_start());
        }
    }

    /// `[HOST] kernel: `, or RFC 5424's `HOST kernel - - - `.
    fn take_tag(&mut self) -> Option<()> {
        let (first, after_first) = first_word(self.text);
        let (second, after_second) = first_word(after_first);
        if first == "kernel:" {
            self.text = after_first;
        } else if matches!(second, "kernel:" | "kernel")
            && (self.date.is_some() || self.uptime.is_some())
        {
            (self.host, self.text) = (Some(first), after_second.trim_start_matches(['-', ' ']));
        } else if self.date.is_some() && !first.ends_with(':') && second.ends_with(':') {
            return None;
        }
        Some(())
    }
}

impl Stamp {
    /// The moment, if the date has a year and a zone.
    pub fn exact(&self) -> Option<Timestamp> {
        let date = self.date.as_deref()?;
        let in_utc =
            || TimeZone::UTC.to_timestamp(DateTime::strptime("%a %F %T UTC", date).ok()?).ok();
        let unix = || Timestamp::from_duration(seconds(date)?).ok();
        date.parse().ok().or_else(unix).or_else(in_utc)
    }

    /// The moment, if the date has a year and the log was written in this machine's zone.
    pub fn local(&self) -> Option<Timestamp> {
        let date = self.date.as_deref()?;
        let time = DateTime::strptime("%a %b %e %T %Y", date).or_else(|_| date.parse()).ok()?;
        TimeZone::system().to_timestamp(time).ok()
    }

    /// As the log gives it.
    pub fn words(&self) -> Option<String> {
        let uptime = || Some(format!("{:.3} s after boot", self.uptime?.as_secs_f64()));
        self.date.clone().or_else(uptime)
    }

    /// Whether both stamps may be of one OOM. The kernel prints a report in one go.
    pub fn is_near(&self, other: &Self) -> bool {
        const SECONDS: i64 = 5;
        const DAY: i64 = 24 * 60 * 60;
        if let (Some(one), Some(other)) = (self.uptime, other.uptime) {
            return (one - other).abs().as_secs() < SECONDS;
        }
        let of_day = |stamp: &Self| stamp.date.as_deref()?.split([' ', 'T']).find_map(clock);
        of_day(self)
            .zip(of_day(other))
            .is_none_or(|(one, other)| (one - other + SECONDS).rem_euclid(DAY) < 2 * SECONDS)
    }
}

/// A record of `/dev/kmsg`: `PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT`.
fn kmsg(line: &str) -> Option<(u32, SignedDuration, &str)> {
    let (head, text) = line.split_once(';')?;
    let mut fields = head.split(',');
    let priority = fields.next()?.parse().ok()?;
    let micros: u64 = fields.nth(1)?.parse().ok()?;
    Some((priority, SignedDuration::from_micros(micros.try_into().ok()?), text))
}

/// How much of the start of the text is a date: `Jan  2 03:04:05`, `2027-01-02T03:04:05+01:00`,
/// `Sat 2027-01-02 03:04:05 CET` or `1798859045.000000`.
fn date_length(text: &str) -> Option<usize> {
    let (first, _) = first_word(text);
    let is_iso =
        first.split_once('T').is_some_and(|(day, time)| is_day(day) && clock(time).is_some());
    if is_iso || (first.len() > 16 && seconds(first).is_some()) {
        return Some(first.len());
    }
    if first.contains(':') {
        return None;
    }
    let mut words = text.split_ascii_whitespace().take(4).skip(1);
    let time = words.find(|word| clock(word).is_some())?;
    let last = if text.split(' ').nth(1).is_some_and(is_day) { words.next()? } else { time };
    Some(last.as_ptr().addr() + last.len() - text.as_ptr().addr())
}

fn is_day(word: &str) -> bool {
    word.len() == 10 && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

/// Seconds since midnight, for a word that begins `HH:MM:SS`.
fn clock(word: &str) -> Option<i64> {
    let time = word.get(..8).filter(|time| time.as_bytes()[2] == b':')?;
    time.split(':').try_fold(0, |sum, part| Some(sum * 60 + i64::from(part.parse::<u8>().ok()?)))
}

fn seconds(word: &str) -> Option<SignedDuration> {
    let is_decimal = word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit());
    is_decimal.then(|| format!("{word}s").parse().ok())?
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_prefix_gives_the_host_and_the_time_that_it_holds() {
        const UTC: &str = "2027-01-02T03:04:05Z";
        for (prefix, host, time) in [
            ("", "", ""),
            ("6,812,12500000,-;", "", "12.500 s after boot"),
            ("[   12.500000] ", "", "12.500 s after boot"),
            ("> <6>[   12.500000][ T812] ", "", "12.500 s after boot"),
            ("kern  :info  : [   12.500000] ", "", "12.500 s after boot"),
            ("n1: [   12.500000] ", "n1", "12.500 s after boot"),
            ("[   12.500000] n1 kernel: ", "n1", "12.500 s after boot"),
            ("[  +0.000002] ", "", ""),
            ("[Sa Jan  2 03:04:05 2027] ", "", "Sa Jan  2 03:04:05 2027"),
            ("Jan  2 03:04:05 kernel: [   12.500000] ", "", "Jan  2 03:04:05"),
            ("/var/log/messages:41:Jan  2 03:04:05 n1 kernel: ", "n1", "Jan  2 03:04:05"),
            ("syslog.1:2027-01-02T04:04:05+01:00 n1 kernel: ", "n1", UTC),
            ("2027-01-02T04:04:05+0100 n1 kernel: ", "n1", UTC),
            ("2027-01-02T03:04:05,000000+00:00 ", "", UTC),
            ("Sat 2027-01-02 03:04:05 UTC n1 kernel: ", "n1", UTC),
            ("1798859045.000000 n1 kernel: ", "n1", UTC),
            ("<6>1 2027-01-02T03:04:05Z n1 kernel - - - ", "n1", UTC),
        ] {
            for text in ["memory: usage 8kB, limit 8kB", "[   812]  1000   812", "anon 4096"] {
                let whole = format!("{prefix}{text}");
                let line = Line::parse(&whole).unwrap();
                let stamp = line.stamp();
                let found = stamp.exact().map(|time| time.to_string()).or(stamp.words());
                let found = (line.host.unwrap_or(""), found.as_deref().unwrap_or(""), line.text);
                assert_eq!(found, (host, time, text), "{whole}");
            }
        }
    }

    #[test]
    fn what_another_program_logged_is_not_the_kernels_word() {
        assert_eq!(Line::parse("Jan  2 03:04:05 n1 bash[7]: kernel: Killed process 1 (a)"), None);
        assert_eq!(Line::parse("12,812,12500000,-;Killed process 1 (a)"), None);
    }
}
