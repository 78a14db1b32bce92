use oomtrace_core::event::{MAX_LINE_BYTES, MIB};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::seeded;

const V2: &str = "\
solver invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0
CPU: 1 UID: 1000 PID: 811 Comm: solver Not tainted 6.12.0 #1
memory: usage 102400kB, limit 102400kB, failcnt 31
swap: usage 0kB, limit 0kB, failcnt 0
Memory cgroup stats for /system.slice/slurmstepd.scope/job_71:
anon 99614720
kernel 1048576
shmem 0
file_dirty 1048576
inactive_file 4194304
Tasks state (memory values in pages):
[  pid  ]   uid  tgid total_vm      rss rss_anon rss_file rss_shmem pgtables_bytes swapents oom_score_adj name
[    811]  1000   811     9000     4096     3840      256         0    61440        0             0 solver
[    815]  1000   812    30000    20736    20480      256         0   208896        0             0 a (b) c
oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=user,mems_allowed=0,\
oom_memcg=/system.slice/slurmstepd.scope/job_71,\
task_memcg=/system.slice/slurmstepd.scope/job_71/step_0/user/task_1,task=a (b) c,pid=815,uid=1000
Memory cgroup out of memory: Killed process 815 (a (b) c) total-vm:120000kB, anon-rss:81920kB, \
file-rss:1024kB, shmem-rss:0kB, UID:1000 pgtables:204kB oom_score_adj:0
";

const RHEL_7: &str = "\
dd invoked oom-killer: gfp_mask=0xd0, order=0, oom_score_adj=0
Task in /slurm/uid_1000/job_72/step_0/task_0 killed as a result of limit of /slurm/uid_1000/job_72/step_0
memory: usage 102400kB, limit 102400kB, failcnt 9
Memory cgroup stats for /slurm/uid_1000/job_72/step_0: cache:0KB rss:1024KB inactive_file:0KB
Memory cgroup stats for /slurm/uid_1000/job_72/step_0/task_0: cache:0KB rss:9216KB inactive_file:0KB
Memory cgroup stats for /slurm/uid_1000/job_72/step_0/task_1: cache:92160KB rss:0KB inactive_file:0KB
[ 900]  1000   900     4000     2304      12        0             0 bash
Memory cgroup out of memory: Kill process 900 (bash) score 90 or sacrifice child
Killed process 901 (dd), UID 1000, total-vm:4000kB, anon-rss:512kB, file-rss:0kB, shmem-rss:0kB
";

const NODE: &str = "\
Mem-Info:
active_anon:1000 inactive_anon:600 isolated_anon:0#012 active_file:0 inactive_file:16#012 shmem:64
Node 0 active_anon:64000kB inactive_anon:38400kB
2100 pages RAM
52 pages reserved
[    920]  1000   920     2000     1500   131072        0             0 python
Out of memory: Killed process 920 (python) total-vm:128000kB, anon-rss:96000kB, file-rss:0kB
";

fn kills(log: &str) -> Vec<Value> {
    read(log.as_bytes()).unwrap().iter().map(|event| json!(event)).collect()
}

fn only_kill(log: &str) -> Value {
    let [kill] = kills(log).try_into().unwrap();
    kill
}

fn prefixed(prefix: &str, log: &str) -> String {
    log.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn killed(pid: u32) -> String {
    format!("Memory cgroup out of memory: Killed process {pid} (a) total-vm:8kB, anon-rss:4kB\n")
}

#[test]
fn a_report_is_read_whole_wherever_it_falls_in_a_long_syslog() {
    // Without its first line, a report has no clue before its last two.
    let (_, headless) = V2.split_once('\n').unwrap();
    let report = prefixed("Jan  2 03:04:05 n1 kernel: ", headless);
    let (noise, expected) = ("Jan  2 03:04:05 n1 sshd[7]: Accepted\n", only_kill(&report));
    let last_in_a_block = (256 << 10) / noise.len();
    for lines in (last_in_a_block - 50..last_in_a_block).step_by(7) {
        let log = [noise.repeat(lines), report.clone(), noise.repeat(2 * lines)].concat();
        assert_eq!(only_kill(&log)["oom"], expected["oom"], "after {lines} lines");
    }
}

#[test]
fn the_victims_of_a_wide_kill_keep_no_room_for_the_rows_that_they_leave_out() {
    let row = |pid| format!("[{pid}] 1000 {pid} 9000 4096 61440 0 0 a\n");
    let log: String = (1..=2000).map(row).chain([killed(1)]).collect();
    let [kill] = read(log.as_bytes()).unwrap().try_into().unwrap();
    let oom = kill.oom.unwrap();
    assert_eq!(oom.processes.len() as u64 + oom.processes_omitted.unwrap().count, 2000);
    assert!(oom.processes.capacity() < 100);
}

#[test]
fn a_whole_report_gives_the_job_the_limit_the_trigger_and_the_cause() {
    let kill = only_kill(&prefixed("2027-01-02T03:04:05Z n1.example kernel: ", V2));
    assert_eq!(kill["@timestamp"], "2027-01-02T03:04:05Z");
    assert_eq!(kill["oomtrace"], json!({"schema": 1, "source": "kernel_log"}));
    assert_eq!(kill["slurm"], json!({"job_id": 71, "step": "0", "task": 1, "node": "n1"}));
    assert_eq!(
        (&kill["process"]["pid"], &kill["process"]["name"]),
        (&json!(812), &json!("a (b) c"))
    );
    assert_eq!(kill["memory"]["used_bytes"], 80 * MIB);
    let oom = &kill["oom"];
    assert_eq!([&oom["level"], &oom["cause"]], ["job", "one_process"]);
    assert_eq!(
        [&oom["limit_bytes"], &oom["anon_bytes"], &oom["cache_bytes"]],
        [100 * MIB, 95 * MIB, 3 * MIB]
    );
    assert_eq!(oom["trigger"], json!({"pid": 811, "name": "solver"}));
    assert_eq!(
        oom["processes"][1],
        json!({"pid": 811, "name": "solver", "user": {"id": "1000"}, "used_bytes": 15 * MIB})
    );
}

#[test]
fn an_old_kernel_shows_each_task_and_may_kill_a_child_in_place_of_its_choice() {
    let kill = only_kill(RHEL_7);
    assert_eq!(kill["process"]["pid"], 901);
    assert_eq!([&kill["oom"]["level"], &kill["oom"]["cause"]], ["step", "tmpfs"]);
    let task = |task, used_bytes| json!({"step": "0", "task": task, "used_bytes": used_bytes});
    assert_eq!(kill["oom"]["tasks"], json!([task(0, 9 * MIB), task(1, 90 * MIB)]));
}

#[test]
fn a_nodes_counters_are_in_pages_whose_size_the_victim_gives_away() {
    let oom = &only_kill(NODE)["oom"];
    assert_eq!(oom["level"], "node");
    assert_eq!(
        [&oom["limit_bytes"], &oom["anon_bytes"], &oom["shmem_bytes"]],
        [128 * MIB, 96 * MIB, 4 * MIB]
    );
}

#[test]
fn a_job_that_the_nodes_shortage_killed_is_not_given_other_peoples_processes() {
    let log = V2.replace("MEMCG", "MEMORY_POLICY").replace("(null)", "1-2,5");
    let log: Vec<&str> = log.lines().skip(10).collect();
    let oom = &only_kill(&log.join("\n").replace("oom_memcg=", "x="))["oom"];
    assert_eq!([&oom["level"], &oom["cause"]], ["numa", "outside_job"]);
    assert_eq!((&oom["numa_nodes"], &oom["processes"]), (&json!([1, 2, 5]), &Value::Null));
}

#[test]
fn a_kill_with_no_report_borrows_nothing_from_the_one_before() {
    let second = &kills(&format!("{V2}{}", killed(5)))[1];
    assert_eq!((&second["slurm"], &second["oom"]["limit_bytes"]), (&Value::Null, &Value::Null));

    let head: String = prefixed("[10.0] ", V2).split_inclusive('\n').take(5).collect();
    assert_eq!(only_kill(&format!("{head}[99.0] {}", killed(5)))["slurm"], Value::Null);
}

#[test]
fn a_group_kill_gives_each_process_once_under_one_id() {
    let group =
        "Tasks in /system.slice/slurmstepd.scope/job_71/step_0/user are going to be killed\n";
    let again = V2.lines().last().unwrap();
    let [first, second] = kills(&format!("{V2}{group}{}{again}", killed(811))).try_into().unwrap();
    assert_eq!(first["oom"]["id"], second["oom"]["id"]);
    assert_eq!(second["slurm"], json!({"job_id": 71, "step": "0"}));
}

#[test]
fn the_mingled_lines_of_two_hosts_are_kept_apart() {
    let one = prefixed("Jan  2 03:04:05 n1 kernel: ", V2);
    let other = prefixed("Jan  2 03:04:05 n2 kernel: ", RHEL_7) + &"\n".repeat(9);
    let log: String = one.lines().zip(other.lines()).map(|(a, b)| format!("{a}\n{b}\n")).collect();
    let whose = |kill: &Value| format!("{} {}", kill["host"]["name"], kill["slurm"]["job_id"]);
    assert_eq!(kills(&log).iter().map(whose).collect::<Vec<_>>(), [r#""n2" 72"#, r#""n1" 71"#]);
}

#[test]
fn a_report_that_a_mail_program_wrapped_reads_the_same() {
    let log = prefixed("[   12.500000] ", V2);
    assert_eq!(
        only_kill(&textwrap::fill(
            &log,
            textwrap::Options::new(72)
                .break_words(false)
                .word_splitter(textwrap::WordSplitter::NoHyphenation)
        ))["oom"]["processes"],
        only_kill(&log)["oom"]["processes"]
    );
}

#[test]
fn a_date_is_never_made_up() {
    let kill = only_kill(&prefixed("Jan  2 03:04:05 n1 kernel: ", V2));
    assert_eq!(
        [&kill["@timestamp"], &kill["oomtrace"]["log_stamp"]],
        ["1970-01-01T00:00:00Z", "Jan  2 03:04:05"]
    );
}

#[test]
fn records_of_the_running_kernel_are_dated_from_its_boot() {
    let reader = Reader { boot: "2027-01-02T03:00:00Z".parse().ok(), ..Reader::default() };
    let log = prefixed("6,812,12500000,-;", &V2.replace("\nkernel ", r"\x0akernel "));
    let [kill] = reader.read(log.as_bytes()).unwrap().try_into().unwrap();
    assert_eq!(kill.timestamp.to_string(), "2027-01-02T03:00:12.5Z");
    assert_eq!(kill.oom.unwrap().kinds.kernel_bytes, Some(MIB));
}

#[test]
fn a_cgroup_that_a_user_named_like_a_job_is_no_job() {
    let log = V2.replace("/system.slice", "/user.slice/user@1000.service");
    assert_eq!(only_kill(&log)["slurm"], Value::Null);
}

#[test]
fn a_log_with_ooms_on_too_many_hosts_is_refused() {
    let oom = |host| format!("n{host}: [1.0] a invoked oom-killer: order=0\n");
    let log: String = (0..MAX_KILLS + 2).map(oom).collect();
    assert!(read(log.as_bytes()).unwrap_err().to_string().contains("give a part of it"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whatever_lines_grep_leaves_give_no_false_figure(kept in proptest::sample::subsequence(V2.lines().collect::<Vec<_>>(), 0..16)) {
        let found = kills(&kept.join("\n"));
        prop_assert_eq!(found.len(), usize::from(kept.iter().any(|line| line.contains("pid=") || line.contains("Killed"))));
        let whole = only_kill(V2);
        for field in ["/slurm/job_id", "/user/id", "/memory/used_bytes", "/oom/limit_bytes", "/oom/anon_bytes"] {
            if let Some(value) = found.first().and_then(|kill| kill.pointer(field)) {
                prop_assert_eq!(Some(value), whole.pointer(field), "{}", field);
            }
        }
    }

    #[test]
    fn a_damaged_log_gives_events_that_fit_a_line(
        damage in proptest::collection::vec((any::<prop::sample::Index>(), r"[\[\]():=, é\n]|9{12,20}|.{0,9}"), 1..30),
    ) {
        let mut log = prefixed("Jan  2 03:04:05 n1 kernel: [1.0] ", &[V2, RHEL_7, NODE].concat());
        for (at, text) in damage {
            log.insert_str(log.floor_char_boundary(at.index(log.len())), &text);
        }
        for event in read(log.as_bytes()).unwrap() {
            prop_assert!(event.to_line().len() <= MAX_LINE_BYTES);
        }
    }
}

#[test]
fn a_log_tells_page_tables_sockets_zswap_and_hugetlb_apart() {
    let big = 95 * MIB;
    let cases = [
        (format!("kernel {big}\npagetables {big}"), "page_tables"),
        (format!("kernel {MIB}\nsock {big}"), "sockets"),
        (format!("kernel {big}\nzswap {big}"), "zswap"),
        (format!("kernel {MIB}\nhugetlb {big}"), "hugetlb"),
        (format!("kernel {big}\npagetables {MIB}"), "kernel"),
    ];
    for (counters, cause) in cases {
        let log = V2.replace("anon 99614720\nkernel 1048576", &format!("anon {MIB}\n{counters}"));
        assert_eq!(only_kill(&log)["oom"]["cause"], cause);
    }
}
