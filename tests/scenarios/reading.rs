//! What people read of a kill is true and short.

use oomtrace_tests::{Fields, Lab, MIB, Need, Setup, assert_lacks, assert_says, scenarios};

scenarios! {
    the_parts_of_forked_workers_add_up_to_the_whole,
    each_victim_is_named_by_the_arguments_in_which_it_differs: Setup::new().needs(Need::Native),
    a_long_command_line_keeps_its_end,
    a_simple_kill_has_no_table_and_no_word_on_seff,
}

fn the_parts_of_forked_workers_add_up_to_the_whole(lab: &Lab) {
    let job = lab.sbatch("--mem=160M", "workload doomed touch 80 fork 4 doomed touch 25 sleep 2");
    let kill = job.kill();
    let sum: u64 = kill.rows("oom.commands").iter().map(|it| it.number("used_bytes")).sum();
    assert!((145 * MIB..=165 * MIB).contains(&sum), "{kill}");
    let told = job.told("explain");
    let held = told.lines().find_map(|line| line.trim().strip_prefix("It held:")).unwrap();
    let own: f64 = held.split_whitespace().next().unwrap().parse().unwrap();
    assert!(own < 45.0, "{told}");
    assert_says(&told, "in common with its parent or siblings");
}

fn each_victim_is_named_by_the_arguments_in_which_it_differs(lab: &Lab) {
    let job = lab.sbatch("--mem=40M", "for i in 1 2 3 4 5 6; do workload mark sample$i grow; done");
    assert_says(&job.told("explain"), "sample1, sample2, sample3, sample4, sample5 and sample6");
}

fn a_long_command_line_keeps_its_end(lab: &Lab) {
    let job = lab.sbatch(
        "--mem=60M",
        &format!("workload {} grow input.bam", "sleep 0.00000000000000000000 ".repeat(135)),
    );
    assert_says(&job.told("explain"), "0 grow input.bam");
}

fn a_simple_kill_has_no_table_and_no_word_on_seff(lab: &Lab) {
    let told = lab.sbatch("--mem=60M", "sleep 5 & workload grow").told("explain");
    for needless in ["share of the limit", "sleep", "slurmstepd", "0 in", "MaxRSS"] {
        assert_lacks(&told, needless);
    }
}
