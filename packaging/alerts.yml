# Prometheus alert rules. Several nodes report on a database, hence max by.
groups:
  - name: freshet
    rules:
      - alert: FreshetHasNoLeader
        expr: max by (job) (freshet_raft_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node captures or refreshes. Restore the quorum."}
      - alert: FreshetCannotReachDatabase
        expr: freshet_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach {{ $labels.database }}. Its log says why."}
      - alert: FreshetCaptureLags
        expr: max by (database) (freshet_capture_lag_bytes) > 64e6
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Capture of {{ $labels.database }} is behind, so reads wait or fall back."}
      - alert: FreshetRetainsWAL
        expr: max by (database) (freshet_retained_wal_bytes) > 4e9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The slot of {{ $labels.database }} retains WAL. Look for a long transaction."}
      - alert: FreshetRefreshFails
        expr: max by (database, stream_table) (freshet_refresh_consecutive_errors) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stream_table }} fails to refresh. See last_error in freshet.stream_tables."}
      - alert: FreshetReadsFallBack
        expr: sum by (database, stream_table, reason) (rate(freshet_fallbacks_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Reads of {{ $labels.stream_table }} keep running its query: {{ $labels.reason }}."}
      - alert: FreshetPipelineFails
        expr: max by (database, pipeline) (freshet_pipeline_consecutive_errors) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} fails. See last_error in freshet.pipelines."}
      - alert: FreshetSubscriberLags
        expr: max by (database, slot) (freshet_subscriber_lagging) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Postgres keeps WAL for {{ $labels.slot }}. Resume the subscriber or drop its slot."}
