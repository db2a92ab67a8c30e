# Each alert has a runbook in docs/monitoring.md, and cases in alerts.test.yml.
groups:
  - name: upkeep-platform
    rules:
      - alert: UpkeepNoLeader
        expr: |
          sum by (partition) (upkeep_manager_leader * on (instance) group_left (partition) upkeep_manager_info) == 0
          or absent(upkeep_manager_leader)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No health manager leads, so nothing is healed.
          runbook: docs/monitoring.md#upkeepnoleader

      - alert: UpkeepNoController
        expr: absent(upkeep_controller_healthy == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No cloud controller works, so nothing can be started.
          runbook: docs/monitoring.md#upkeepnocontroller

      - alert: UpkeepNoRouter
        expr: absent(upkeep_router_healthy == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No router is healthy, so requests may not reach the apps.
          runbook: docs/monitoring.md#upkeepnorouter

      - alert: UpkeepDaemonDown
        expr: up{job=~"health-manager|cloud-controller|dea-agent|router"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} cannot be scraped.
          runbook: docs/monitoring.md#upkeepdaemondown

      - alert: UpkeepDaemonUnhealthy
        expr: '{__name__=~"upkeep_(manager|controller|agent|router)_healthy"} == 0'
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} reports a problem.
          runbook: docs/monitoring.md#upkeepdaemonunhealthy

      - alert: UpkeepViewStale
        expr: upkeep_manager_view_trusted == 0 or upkeep_manager_desired_age_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The manager at {{ $labels.instance }} has an old picture of the cluster.
          runbook: docs/monitoring.md#upkeepviewstale

      - alert: UpkeepInstancesHeld
        expr: sum(upkeep_manager_held_instances) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Instances that the database does not account for are being left alone.
          runbook: docs/monitoring.md#upkeepinstancesheld

      - alert: UpkeepHealingPaused
        # A takeover leaves a gap in these series, which must not start the hour afresh.
        expr: |
          max(max_over_time(upkeep_manager_healing_paused[1m])) > 0
          or max(max_over_time(upkeep_manager_paused_apps[1m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Healing has been paused for an hour, for some apps or all.
          runbook: docs/monitoring.md#upkeephealingpaused

      - alert: UpkeepBadMessages
        expr: rate({__name__=~"upkeep_(manager|controller|agent|router)_bad_msgs_received_total"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} keeps receiving malformed messages.
          runbook: docs/monitoring.md#upkeepbadmessages

      - alert: UpkeepMessagesDropped
        expr: |
          increase({__name__=~"upkeep_(manager|controller|agent|router)_bus_overruns_total"}[10m]) > 0
          or increase(upkeep_manager_events_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} has dropped messages or events.
          runbook: docs/monitoring.md#upkeepmessagesdropped

  - name: upkeep-apps
    rules:
      - alert: UpkeepAppDown
        expr: |
          max by (app) (upkeep_manager_app_wanted_instances - upkeep_manager_app_finished_instances) > 0
          and max by (app) (upkeep_manager_app_ready_instances) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.app }} has no ready instance.'
          runbook: docs/monitoring.md#upkeepappdown

      - alert: UpkeepAppFlapping
        expr: max by (app) (max_over_time(upkeep_manager_app_flapping_instances[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.app }} keeps crashing.'
          runbook: docs/monitoring.md#upkeepappflapping

      - alert: UpkeepAppErrors
        expr: |
          sum by (app) (rate(upkeep_router_app_errors_total[5m]))
          / sum by (app) (rate(upkeep_router_app_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of the requests to {{ $labels.app }} end in a 5xx status.
          runbook: docs/monitoring.md#upkeepapperrors

      - alert: UpkeepRolloutFailed
        expr: sum(increase(upkeep_controller_failed_rollouts_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A rollout failed, and was reverted or halted.
          runbook: docs/monitoring.md#upkeeprolloutfailed

      - alert: UpkeepInstancesMissing
        expr: sum(upkeep_manager_wanted_instances - upkeep_manager_finished_instances - upkeep_manager_ready_instances) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Fewer instances are ready than are wanted.
          runbook: docs/monitoring.md#upkeepinstancesmissing

      - alert: UpkeepStartsQueued
        expr: sum(upkeep_manager_queue_length) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rate limit has been holding starts back.
          runbook: docs/monitoring.md#upkeepstartsqueued

      - alert: UpkeepSlowHealing
        expr: |
          histogram_quantile(0.9, sum by (le) (rate(upkeep_manager_recovery_seconds_bucket{cause!="crash"}[15m]))) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replacing lost instances takes more than a minute.
          runbook: docs/monitoring.md#upkeepslowhealing

  - name: upkeep-agents
    rules:
      - alert: UpkeepAgentLost
        expr: sum(increase(upkeep_manager_events_total{kind="agent_lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent fell silent and was given up for lost.
          runbook: docs/monitoring.md#upkeepagentlost

      - alert: UpkeepMassLossBrake
        expr: max(upkeep_manager_mass_loss_brake) == 1
        labels: {severity: critical}
        annotations:
          summary: Most agents are silent, and the manager is waiting before it replaces their instances.
          runbook: docs/monitoring.md#upkeepmasslossbrake

      - alert: UpkeepInstancesUnconfirmed
        expr: sum(upkeep_manager_unconfirmed_instances) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Work that must never run twice is on a silent agent, and is not being replaced.
          runbook: docs/monitoring.md#upkeepinstancesunconfirmed

      - alert: UpkeepNoRoom
        expr: sum(upkeep_manager_no_room_instances) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Instances are waiting because no agent can take them.
          runbook: docs/monitoring.md#upkeepnoroom

      - alert: UpkeepCapacityLow
        expr: |
          sum(upkeep_agent_available_memory) / sum(upkeep_agent_apps_max_memory) < 0.1
          or sum(upkeep_agent_num_apps) / sum(upkeep_agent_max_instances) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agents are more than 90% full.
          runbook: docs/monitoring.md#upkeepcapacitylow

  - name: upkeep-api
    rules:
      - alert: UpkeepApiErrors
        expr: |
          sum(rate(upkeep_controller_responses_total{status="5xx"}[5m]))
          / sum(rate(upkeep_controller_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of API requests fail on the server.
          runbook: docs/monitoring.md#upkeepapierrors

      - alert: UpkeepApiSlow
        expr: |
          histogram_quantile(0.9, sum by (le) (rate(upkeep_controller_request_seconds_bucket{kind=~"read|change"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of API requests take over a second.
          runbook: docs/monitoring.md#upkeepapislow

      - alert: UpkeepNotificationsFailing
        expr: |
          max(min_over_time(upkeep_controller_notifications_pending[5m])) > 0
          or sum(increase(upkeep_controller_notifications_failed_total[1h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Notifications are not reaching the webhook.
          runbook: docs/monitoring.md#upkeepnotificationsfailing
