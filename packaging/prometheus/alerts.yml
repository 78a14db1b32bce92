# A job that fills its own limit is its owner's business, so it raises no alert here.
groups:
  - name: oomtrace
    rules:
      - alert: OomtraceNodeOutOfMemory
        expr: sum by (instance) (increase(oomtrace_kills_total{level=~"node|numa"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} itself ran out of memory. `oomtrace explain` there lists the kills."

      - alert: OomtraceKillOutsideJobLimits
        expr: sum by (instance) (increase(oomtrace_kills_total{level="cgroup"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A limit that is no job's was full on {{ $labels.instance }}, such as slurmd's own."

      - alert: OomtraceKillsLost
        expr: sum by (instance, place) (increase(oomtrace_lost_events_total{kind="kill"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.place }} on {{ $labels.instance }} had no room for some kills."

      - alert: OomtraceOutputBlocked
        expr: min_over_time(oomtrace_waiting_events[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.place }} on {{ $labels.instance }} is not taking events. Look for a full disk."

      - alert: OomtraceRestarting
        expr: changes(oomtrace_start_time_seconds[30m]) > 2
        labels:
          severity: warning
        annotations:
          summary: "oomtrace keeps restarting on {{ $labels.instance }}. See `journalctl -u oomtrace`."

      - alert: OomtraceDown
        expr: up{job="oomtrace"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "oomtrace does not answer on {{ $labels.instance }}."
