# Example Prometheus alert rules; docs/monitoring.md shows the scrape config.
# Every API server reports the whole fleet, so `max` keeps each alert to one.
groups:
  - name: postbell
    rules:
      - alert: PostbellUnreachable
        expr: max(up{job="postbell"}) == 0 or absent(up{job="postbell"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API server gives metrics. They are all down, or Redis is.

      - alert: PostbellPollingStalled
        expr: max(postbell_polling_stalled) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Due polls do not start. Check beat, the workers and the broker.

      - alert: PostbellPollsLate
        expr: max(postbell_poll_lag_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A poll has waited {{ $value | humanizeDuration }} for a worker. Add workers.

      # Set this above your longest `freq`.
      - alert: PostbellSourceSilent
        expr: max(postbell_poll_age_seconds) > 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A source last succeeded {{ $value | humanizeDuration }} ago.

      - alert: PostbellSourcesFailing
        expr: max(postbell_sources{state="failing"}) > 0.05 * sum(max by (state) (postbell_sources))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sources are failing, which is over 5%."

      - alert: PostbellSourcesNeedLogin
        expr: max(postbell_sources{state="needs_login"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sources need new credentials."

      - alert: PostbellDeliveriesLate
        expr: max by (sink) (postbell_sink_oldest_undelivered_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} is owed an event that is {{ $value | humanizeDuration }} old.

      - alert: PostbellDeadLetters
        expr: max by (sink) (postbell_sink_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} has {{ $value }} dead letters; `postbell dead` lists them.

      - alert: PostbellBacklogFilling
        expr: max(postbell_owed_bytes / postbell_max_backlog_bytes) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Undelivered events fill {{ $value | humanizePercentage }} of max_backlog; at 100% sources pause.
