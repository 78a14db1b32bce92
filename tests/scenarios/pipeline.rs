//! Events on their way through rsyslog, with the configuration that is shipped.

use oomtrace_tests::{
    Fields, Job, Lab, Need, Process, Setup, Value, assert_says, json, scenarios, wait_for,
};

const NODE: &str = include_str!("../../packaging/rsyslog/node.conf");
const COLLECTOR: &str = include_str!("../../packaging/rsyslog/collector.conf");

scenarios! {
    the_events_of_two_nodes_reach_a_collector_whole_and_give_one_answer:
        Setup::new().needs(Need::Rsyslog).two_nodes(),
}

fn the_events_of_two_nodes_reach_a_collector_whole_and_give_one_answer(lab: &Lab) {
    let _collector = collector(lab);
    let (job, _) = lab.srun(
        "--nodes=2 --ntasks=2 --mem=80M",
        "[ $SLURM_PROCID = 0 ] && exec workload touch 40 mark ready await killed
         workload await ready grow; : >killed",
    );

    // The lab's nodes share a kernel and so a tracer. Each gets its own events and its own rsyslogd.
    let mut sent = Vec::new();
    let forwarders = lab.nodes.iter().map(|node| {
        job.event("job_end", json!({"slurm.node": node}));
        let events = lab.tracer().events(json!({"slurm.job_id": job.id, "slurm.node": node}));
        let lines: Vec<_> = events.iter().map(Value::to_string).collect();
        lab.write(&format!("{node}.in"), &format!("oomtrace: a diagnostic\n{}", lines.join("\n")));
        sent.extend(events);
        let socket = format!("/run/{node}.socket");
        let input = format!(
            r#"global(localHostname="{node}")
               module(load="imuxsock" SysSock.Name="{socket}")"#
        );
        let forwarder = rsyslogd(lab, node, &format!("{input}\n{}", node_conf()));
        lab.await_file(&socket);
        lab.sh(lab.root, &format!("logger -u {socket} -t oomtrace -i -S 9000 -f {node}.in")).ok();
        forwarder
    });
    let _forwarders: Vec<_> = forwarders.collect();

    let arrived =
        wait_for("every event", || Some(collected(lab, job)).filter(|all| all.len() >= sent.len()));
    assert_eq!(arrived, sent);
    let files = lab.sh(lab.root, "ls collected/*").ok();
    assert_eq!(files, format!("{}.jsonl\n{}.jsonl\n", lab.nodes[0], lab.nodes[1]));

    job.kill().assert(json!({"slurm.node": lab.nodes[1]}));
    let answer = lab.sh(lab.root, &format!("oomtrace explain {} --from collected", job.id)).ok();
    assert_says(&answer, &format!("on {}", lab.nodes[1]));
    let cluster = lab.sh(lab.root, "oomtrace explain --from collected").ok();
    assert_says(&cluster, "workload");
}

/// What a node needs to reach [`collector`].
pub fn node_conf() -> String {
    NODE.replace(r#"target="loghost""#, r#"target="127.0.0.1""#)
}

/// Receives on loopback, into the scenario's folder.
pub fn collector(lab: &Lab) -> Process {
    let conf = COLLECTOR
        .replace("/var/log/oomtrace", &format!("{}/collected", lab.folder.display()))
        .replace(r#"port="10514""#, r#"port="10514" address="127.0.0.1""#);
    let collector = rsyslogd(lab, "collector", &conf);
    wait_for("the collector", || lab.sh(lab.root, "ss -ltn").ok().contains(":10514").then_some(()));
    collector
}

/// The job's events that have reached the collector.
pub fn collected(lab: &Lab, job: Job) -> Vec<Value> {
    let text = lab.sh(lab.root, "cat collected/*/*").stdout;
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
    events.filter(|event| event.has(&json!({"slurm.job_id": job.id}))).collect()
}

fn rsyslogd(lab: &Lab, name: &str, conf: &str) -> Process {
    let folder = lab.folder.display();
    lab.write(&format!("{name}.conf"), &format!("global(workDirectory=\"{folder}\")\n{conf}"));
    lab.spawn(lab.root, &format!("exec rsyslogd -n -i NONE -f {folder}/{name}.conf"))
}
