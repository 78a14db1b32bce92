//! After a kill: how much more a job needs, and what may do better than more memory.

use oomtrace_tests::{
    Fields, Job, Lab, MIB, Need, Setup, Value, assert_lacks, assert_says, json, scenarios,
};

scenarios! {
    the_block_that_was_being_filled_shows_the_need,
    siblings_on_the_same_path_are_added_up: native(),
    an_earlier_run_of_the_same_job_shows_the_need,
    scripts_get_the_advice_and_its_basis_as_json,
    a_java_heap_is_fitted_to_the_limit: native(),
    the_buffers_of_tools_are_fitted_to_the_limit: native(),
    workers_are_counted_against_cpus: native(),
    shared_mappings_are_not_taken_for_files,
    a_launcher_in_the_batch_step_is_no_step_to_take_turns_with,
    a_leak_under_a_temporary_is_foreseen_and_given_its_rate: native(),
    a_slow_leak_on_a_large_base_is_seen_and_a_start_is_not_one: native(),
    survivors_that_wait_for_the_victim_are_called_idle: native(),
}

fn native() -> Setup {
    Setup::new().needs(Need::Native)
}

/// The option that follows `before` in the explanation, of so many words.
#[track_caller]
fn advised(job: Job, before: &str, words: usize) -> String {
    let told = job.told("explain").split_whitespace().collect::<Vec<_>>().join(" ");
    let Some((_, rest)) = told.rsplit_once(before) else { panic!("no {before:?} in:\n{told}") };
    rest.split(' ').take(words).collect::<Vec<_>>().join(" ").trim_end_matches('.').into()
}

#[track_caller]
fn assert_rate(kill: &Value, mib: u64) {
    assert!(kill.number("growth.bytes_per_second").abs_diff(mib * MIB) < mib * MIB / 5, "{kill}");
}

fn the_block_that_was_being_filled_shows_the_need(lab: &Lab) {
    // The threads' stacks are mapped too, and are never filled.
    let script = "workload doomed touch 12 threads 20 touch 4 touch 200";
    let killed = lab.sbatch("--mem=50M", script);
    killed.kill().assert_between("oom.outlook.block.bytes", 190, 210);
    assert_says(&killed.told("explain"), "workload was filling a block of");
    let again = lab.sbatch(&killed.request(), script).assert_passed();
    again.end().assert_between("memory.limit_bytes", 216, 540);
}

fn siblings_on_the_same_path_are_added_up(lab: &Lab) {
    let script = "srun workload doomed touch 10 sleep 1 touch 150 sleep 1";
    let killed = lab.sbatch("-n4 --mem=120M", script);
    lab.sbatch(&format!("-n4 {}", killed.request()), script).assert_passed();
}

fn an_earlier_run_of_the_same_job_shows_the_need(lab: &Lab) {
    let script = format!("workload doomed {}", "touch 4 ".repeat(50));
    let whole = lab.sbatch("--mem=400M -J nightly", &script).assert_passed();
    lab.submit(lab.bob, "--mem=600M -J nightly", "workload touch 300").wait();
    let killed = lab.sbatch("--mem=30M -J nightly", &script);
    assert_says(
        &killed.told("explain"),
        &format!("job {} of the same name ran to its end", whole.id),
    );
    let again = lab.sbatch(&format!("{} -J nightly", killed.request()), &script).assert_passed();
    again.end().assert_between("memory.limit_bytes", 200, 280);
}

fn scripts_get_the_advice_and_its_basis_as_json(lab: &Lab) {
    let jobs = [("workload grow", "multiple"), ("workload touch 5", "peak")];
    for (script, basis) in jobs {
        let job = lab.sbatch("--mem=80M", script);
        let commands = if basis == "peak" { &["report"][..] } else { &["report", "explain"] };
        for command in commands {
            let lines = job.told(&format!("{command} --json"));
            let last: Value = lines.lines().last().unwrap().parse().unwrap();
            last.assert(json!({"advice.option": job.request(), "advice.basis": basis}));
            assert_says(last.text("advice.text"), &job.request());
        }
    }
}

fn a_java_heap_is_fitted_to_the_limit(lab: &Lab) {
    let churn = "class Churn { public static void main(String[] a) {
        var rows = new byte[400][];
        for (int i = 0; i < 20000; i++) rows[i % 400] = new byte[1 << 18];
    } }";
    lab.write("Churn.java", churn);
    lab.sh(lab.alice, "javac Churn.java").ok();
    // A collector that lets garbage fill the heap before it runs.
    let java = "java -XX:+UseSerialGC -XX:InitialRAMPercentage=100";
    for (way, within) in [
        ("{java} {heap} Churn", ""),
        ("JAVA_TOOL_OPTIONS={heap} {java} Churn", " in JAVA_TOOL_OPTIONS"),
    ] {
        let script = |heap: &str| way.replace("{java}", java).replace("{heap}", heap);
        let killed = lab.sbatch("--mem=400M", &script("-Xmx600m"));
        let heap = advised(killed, "Set ", 1);
        assert_says(&killed.told("explain"), &format!("Set {heap}{within}."));
        lab.sbatch("--mem=400M", &script(&heap)).assert_passed();
    }
}

fn the_buffers_of_tools_are_fitted_to_the_limit(lab: &Lab) {
    let reads = r#"awk 'BEGIN { print "@SQ\tSN:c\tLN:9000000"; while (length(s) < 100) s = s "ACGT";
        for (i = 0; i < 900000; i++) printf "r%d\t0\tc\t%d\t9\t100M\t*\t0\t0\t%s\t*\n", i, 1 + rand() * 8e6, s }'"#;
    lab.sh(
        lab.alice,
        &format!("{reads} >reads.sam; mkdir tree; head -c 200M /dev/urandom >tree/noise"),
    )
    .ok();
    let rows =
        "const rows = []; for (let i = 0; i < 4e3; i++) rows[i % 150] = new Array(3e4).fill(i)";
    lab.write("rows.js", rows);
    for (line, setting, before, words) in [
        ("LC_ALL=C sort {} -T . reads.sam >/dev/null", "-S 1G", "Set ", 2),
        ("samtools sort -@ 2 -l 0 {} -T part reads.sam >/dev/null", "", "Set ", 2),
        ("mksquashfs tree tree.img -noappend -quiet -processors 1 {}", "", "Give it ", 2),
        ("node {} rows.js", "--max-old-space-size=4000", "Set ", 1),
    ] {
        let killed = lab.sbatch("--mem=150M", &line.replace("{}", setting));
        lab.sbatch("--mem=150M", &line.replace("{}", &advised(killed, before, words)))
            .assert_passed();
    }
}

fn workers_are_counted_against_cpus(lab: &Lab) {
    let pool = |workers| format!("workload doomed fork {workers} doomed touch 20 sleep 1");
    let killed = lab.sbatch("-c2 --mem=150M", &pool("16"));
    assert_says(
        &killed.told("explain"),
        "× workload on 2 CPUs. Start no more workers than SLURM_CPUS_ON_NODE",
    );
    lab.sbatch("-c2 --mem=150M", &pool("$SLURM_CPUS_ON_NODE")).assert_passed();
}

fn shared_mappings_are_not_taken_for_files(lab: &Lab) {
    let unlinked = "exec 3>/dev/shm/batch$$; rm /dev/shm/batch$$; head -c 70M /dev/zero >&3; workload doomed touch 30";
    for script in ["workload doomed share 70 touch 30", unlinked] {
        let killed = lab.sbatch("--mem=90M", script);
        assert_lacks(&killed.told("explain"), "/dev/shm");
        lab.sbatch(&killed.request(), script).assert_passed();
    }
}

fn a_launcher_in_the_batch_step_is_no_step_to_take_turns_with(lab: &Lab) {
    let script = "workload touch 45 mark launched await ran & workload await launched
                  srun workload doomed touch 70; touch ran; wait; rm launched ran";
    let killed = lab.sbatch("--mem=110M", script);
    assert_says(&killed.told("explain"), "The batch script's own processes held");
    assert_lacks(&killed.told("explain"), "one after another");
    lab.sbatch(&killed.request(), script).assert_passed();
}

fn a_leak_under_a_temporary_is_foreseen_and_given_its_rate(lab: &Lab) {
    let script = "workload doomed leak 3 55 80";
    let job = lab.submit(lab.alice, "--mem=220M --time=1", script);
    lab.sh(lab.alice, "sleep 25").ok();
    let warning = job.event("growth", json!({}));
    warning.assert_between("growth.bytes_per_second", 2, 4);
    assert_says(&job.told("usage"), "would reach the limit in about");
    assert_lacks(&lab.sh(lab.bob, &format!("oomtrace usage {}", job.id)).ok(), "grown");
    let kill = job.wait().kill();
    assert_rate(&kill, 3);
    let told = job.told("explain");
    assert_says(&told, "look for a leak");
    assert_lacks(&told, "spike:");
    if lab.node.has(Need::Slurm(23, 2)) {
        assert_says(&told, "by its time limit");
    }
    lab.sbatch(&format!("{} --time=1", job.request()), script).assert_passed();
}

fn a_slow_leak_on_a_large_base_is_seen_and_a_start_is_not_one(lab: &Lab) {
    let leaking = lab.submit(lab.alice, "--mem=460M", "workload doomed touch 420 leak 1 90 0");
    let starting = lab.sbatch("--mem=200M", "workload doomed leak 30 90 0");
    assert_lacks(&starting.told("explain"), "leak:");
    assert_rate(&leaking.wait().kill(), 1);
}

fn survivors_that_wait_for_the_victim_are_called_idle(lab: &Lab) {
    let waiting = lab.submit(lab.alice, "--mem=60M", "workload grow & workload await freed");
    let busy =
        lab.submit(lab.alice, "--mem=60M", "workload grow; until [ -e freed ]; do sleep 0.2; done");
    waiting.kill();
    busy.kill();
    lab.sh(lab.alice, "sleep 6").ok();
    assert_says(&waiting.told("explain"), "All its processes have been idle");
    assert_lacks(&busy.told("explain"), "idle");
    lab.write("freed", "");
}
