//! The table of trials, and how they stand against the targets.

use crate::trial::{Series, Trial};

pub fn print_heading() {
    println!("  program          peak  short  advised  rule  last/peak  limits as advised, in MiB");
}

pub fn print_row(trial: &Trial) {
    let Trial { program, peak_mib, advised, by_rule } = trial;
    let count = |series: &Series| match series.passed {
        true => series.resubmissions().to_string(),
        false => "never".into(),
    };
    let limits: Vec<_> = advised.limits_mib.iter().map(u64::to_string).collect();
    println!(
        "  {:<16} {peak_mib:>4}  {:>5.1}  {:>7} {:>5}  {:>9.2}  {}",
        program.name,
        *peak_mib as f64 / advised.limits_mib[0] as f64,
        count(advised),
        count(by_rule),
        last_over_peak(trial),
        limits.join(" "),
    );
}

pub fn print_targets(trials: &[Trial]) {
    let (advised, spared): (Vec<_>, Vec<_>) =
        trials.iter().partition(|trial| trial.advised.resubmissions() > 0);
    for trial in spared {
        println!("  {} passed at once and got no advice, so it is left out", trial.program.name);
    }
    let Some(most_generous) = advised.iter().copied().map(last_over_peak).reduce(f64::max) else {
        return;
    };
    let programs = advised.len();
    let counts = || advised.iter().map(|trial| trial.advised.resubmissions());
    let (total, within_two) = (counts().sum::<usize>(), counts().filter(|n| *n <= 2).count());
    let by_rule: usize = advised.iter().map(|trial| trial.by_rule.resubmissions()).sum();
    let mean = total as f64 / programs as f64;

    println!();
    for (what, figure, target, is_met) in [
        ("resubmissions on average", format!("{mean:.2}"), "at most 1.5", mean <= 1.5),
        (
            "passed within two",
            format!("{within_two} of {programs}"),
            "nine in ten",
            10 * within_two >= 9 * programs,
        ),
        (
            "resubmissions beside the rule's",
            format!("{total} against {by_rule}"),
            "fewer than half",
            2 * total < by_rule,
        ),
        (
            "highest last request over true peak",
            format!("{most_generous:.2}"),
            "at most 2.5",
            most_generous <= 2.5,
        ),
    ] {
        println!("  {what:<40} {figure:<16} {}: {target}", if is_met { "met" } else { "MISSED" });
    }
}

fn last_over_peak(trial: &Trial) -> f64 {
    *trial.advised.limits_mib.last().unwrap() as f64 / trial.peak_mib as f64
}
