# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: only kills that are not a job's own doing raise an alert, and it clears
    interval: 1m
    input_series:
      - series: oomtrace_kills_total{instance="a", level="node", cause="outside_job"}
        values: 0 0 1x30
      - series: oomtrace_kills_total{instance="b", level="cgroup", cause="outside_job"}
        values: 0 0 1x30
      - series: oomtrace_kills_total{instance="c", level="job", cause="one_process"}
        values: 0+5x32
    alert_rule_test:
      - alertname: OomtraceNodeOutOfMemory
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a itself ran out of memory. `oomtrace explain` there lists the kills."
      - alertname: OomtraceKillOutsideJobLimits
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: "A limit that is no job's was full on b, such as slurmd's own."
      - alertname: OomtraceNodeOutOfMemory
        eval_time: 20m

  - name: a lost kill raises an alert, and lost routine events do not
    interval: 1m
    input_series:
      - series: oomtrace_lost_events_total{instance="a", place="stream", kind="kill"}
        values: 0 0 3x5
      - series: oomtrace_lost_events_total{instance="b", place="stream", kind="routine"}
        values: 0+100x7
    alert_rule_test:
      - alertname: OomtraceKillsLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, place: stream, severity: warning}
            exp_annotations:
              summary: "The stream on a had no room for some kills."

  - name: an output that stays blocked raises an alert, and a busy one does not
    interval: 1m
    input_series:
      - series: oomtrace_waiting_events{instance="a", place="history"}
        values: 0 4x15
      - series: oomtrace_waiting_events{instance="b", place="history"}
        values: 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0
    alert_rule_test:
      - alertname: OomtraceOutputBlocked
        eval_time: 14m
        exp_alerts:
          - exp_labels: {instance: a, place: history, severity: warning}
            exp_annotations:
              summary: "The history on a is not taking events. Look for a full disk."

  - name: a daemon that is down or keeps restarting raises an alert, and one restart does not
    interval: 1m
    input_series:
      - series: oomtrace_start_time_seconds{instance="a"}
        values: 0+60x12
      - series: oomtrace_start_time_seconds{instance="b"}
        values: 0 0 120x10
      - series: up{job="oomtrace", instance="b"}
        values: 1 0 1x10
      - series: up{job="oomtrace", instance="c"}
        values: 0x12
    alert_rule_test:
      - alertname: OomtraceRestarting
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "oomtrace keeps restarting on a. See `journalctl -u oomtrace`."
      - alertname: OomtraceDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: oomtrace, instance: c, severity: warning}
            exp_annotations:
              summary: "oomtrace does not answer on c."
