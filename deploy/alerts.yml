# Prometheus alert rules for a scrape job named "signfor". See docs/operations.md.
groups:
  - name: signfor
    rules:
      - alert: SignforDown
        expr: up{job="signfor"} == 0 or absent(up{job="signfor"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The broker cannot be scraped. Check that it runs, and the scrape job's token.

      - alert: SignforStoreNotWritable
        expr: signfor_store_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Sends are being refused. Check the disk, and for another program's lock on signfor.db.

      - alert: SignforAgentStoppedReceiving
        expr: signfor_stopped_receiving > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.peer }} is running, but messages to it leave no trace. Run signfor audit."

      - alert: SignforMessagesNeedAttention
        expr: signfor_audit_messages > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The audit has had {{ $labels.reason }} messages for 30 minutes. Run signfor audit."

      - alert: SignforBacklogGrowing
        expr: signfor_backlog_messages > 1000 and delta(signfor_backlog_messages[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Mail on the {{ $labels.route }} route comes faster than it is taken. Run signfor list."

      - alert: SignforLinkDown
        expr: signfor_link_down == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The broker is not joined to the other hosts. Run signfor doctor.

      - alert: SignforRestarting
        expr: changes(process_start_time_seconds{job="signfor"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The broker keeps restarting. See its log.

      - alert: SignforShortOfDescriptors
        expr: process_open_fds{job="signfor"} / process_max_fds{job="signfor"} > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The broker has used most of its file descriptors.
