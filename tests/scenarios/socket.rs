//! Who may ask the daemon what, and how much.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use oomtrace_tests::{
    Fields, Lab, Need, Setup, Value, assert_lacks, assert_says, json, scenarios, wait_for,
};

scenarios! {
    an_owner_and_root_see_a_job_and_to_a_neighbour_it_is_unknown,
    a_job_that_asks_straight_after_a_kill_is_told_of_it,
    only_root_can_read_the_store,
    a_second_daemon_is_refused_and_the_first_goes_on,
    a_user_with_too_many_requests_open_holds_up_nobody_else: Setup::new().alone(),
    a_request_that_is_too_long_or_never_comes_is_refused,
all_256_tasks_of_a_node_that_ask_at_once_get_their_answer: Setup::new().alone().needs(Need::Native),
}

const SOCKET: &str = "/run/oomtrace/socket";

fn an_owner_and_root_see_a_job_and_to_a_neighbour_it_is_unknown(lab: &Lab) {
    let job = lab.sbatch("--mem=40M", "workload mark secret-argument grow").id;
    for user in [lab.alice, lab.root] {
        let kill: Value =
            lab.sh(user, &format!("oomtrace explain --json {job}")).ok().parse().unwrap();
        kill.assert(json!({"slurm.job_id": job, "process.args.2": "secret-argument"}));
        assert_says(&lab.sh(user, "oomtrace explain").stdout, &job.to_string());
    }
    let as_bob = |id: u32| {
        let answer = lab.sh(lab.bob, &format!("oomtrace explain {id}")).exits(3);
        (answer.stdout + &answer.stderr).replace(&id.to_string(), "JOB")
    };
    assert_eq!(as_bob(job), as_bob(job + 900));
    assert_lacks(&lab.sh(lab.bob, "oomtrace explain").stdout, &job.to_string());
}

fn a_job_that_asks_straight_after_a_kill_is_told_of_it(lab: &Lab) {
    let script = "for round in 1 2 3 4 5; do
                      workload grow | cat
                      oomtrace explain --json $SLURM_JOB_ID | wc -l >>counts
                  done";
    lab.sbatch("--mem=40M", script);
    assert_eq!(lab.read("counts"), "1\n2\n3\n4\n5\n");
}

fn only_root_can_read_the_store(lab: &Lab) {
    let modes = lab.sh(lab.root, "cd /var/lib/oomtrace; stat -c %a . history.db history.db-wal");
    assert_eq!(modes.ok(), "700\n600\n600\n");
}

fn a_second_daemon_is_refused_and_the_first_goes_on(lab: &Lab) {
    assert_says(&lab.sh(lab.root, "oomtrace daemon").exits(2).stderr, "another daemon is running");
    assert_says(&lab.sh(lab.bob, "oomtrace daemon").exits(2).stderr, "as root");
    let job = lab.sbatch("--mem=40M", "workload grow");
    lab.sh(lab.alice, &format!("oomtrace explain {}", job.id)).ok();
}

fn a_user_with_too_many_requests_open_holds_up_nobody_else(lab: &Lab) {
    let job = lab.sbatch("--mem=40M", "workload grow");
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut open: Vec<_> = (0..2100).map(|_| UnixStream::connect(SOCKET).unwrap()).collect();
    assert_says(&answer(open.pop().unwrap()), "too many requests");
    lab.sh(lab.alice, &format!("oomtrace explain {}", job.id)).ok();
    // The daemon hangs up on the rest, and root can ask again.
    open.into_iter().for_each(|silent| assert_says(&answer(silent), "refused"));
    lab.sh(lab.root, &format!("oomtrace explain {}", job.id)).ok();
}

fn all_256_tasks_of_a_node_that_ask_at_once_get_their_answer(lab: &Lab) {
    lab.write(
        "task",
        "echo >>ready; flock --shared gate true; oomtrace explain $SLURM_JOB_ID >>answers",
    );
    let gate = File::create(lab.folder.join("gate")).unwrap();
    gate.lock().unwrap();
    let job =
        lab.submit(lab.alice, "--mem=2G -n256", "srun -n1 --mem=40M workload grow; srun sh task");
    wait_for("the tasks", || (lab.read("ready").len() == 256).then_some(()));
    gate.unlock().unwrap();
    assert_eq!(job.state(), "COMPLETED", "{}", job.output());
    assert_eq!(lab.read("answers").matches("The step's limit of 40 MiB was full").count(), 256);
}

fn a_request_that_is_too_long_or_never_comes_is_refused(_: &Lab) {
    for request in [&[b'['; 10_000][..], b"\xff\n", b""] {
        let mut daemon = UnixStream::connect(SOCKET).unwrap();
        daemon.write_all(request).unwrap();
        assert_says(&answer(daemon), "cannot read the request");
    }
}

fn answer(mut daemon: UnixStream) -> String {
    daemon.set_read_timeout(Some(oomtrace_tests::PATIENCE)).unwrap();
    let mut answer = Vec::new();
    // A refusal is followed by a reset, if the daemon left some of the request unread.
    _ = daemon.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}
