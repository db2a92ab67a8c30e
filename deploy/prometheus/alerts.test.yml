# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a quick takeover is no cause for alarm, but a lasting vacancy is
    interval: 30s
    input_series:
      - series: 'upkeep_manager_leader{job="health-manager", instance="m1"}'
        values: 1 1 0x20
      - series: 'upkeep_manager_leader{job="health-manager", instance="m2"}'
        values: 0 0 0 1 1 1 0x16
      - series: 'upkeep_manager_info{job="health-manager", instance="m1", partition="default"}'
        values: 1x22
      - series: 'upkeep_manager_info{job="health-manager", instance="m2", partition="default"}'
        values: 1x22
    alert_rule_test:
      - {eval_time: 1m, alertname: UpkeepNoLeader, exp_alerts: []}
      - {eval_time: 2m, alertname: UpkeepNoLeader, exp_alerts: []}
      - eval_time: 4m
        alertname: UpkeepNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, partition: default}
            exp_annotations:
              summary: No health manager leads, so nothing is healed.
              runbook: docs/monitoring.md#upkeepnoleader

  - name: every manager is gone
    interval: 30s
    input_series:
      - series: 'upkeep_manager_leader{job="health-manager", instance="m1"}'
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 30s, alertname: UpkeepNoLeader, exp_alerts: []}
      - eval_time: 2m
        alertname: UpkeepNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No health manager leads, so nothing is healed.
              runbook: docs/monitoring.md#upkeepnoleader

  - name: one healthy controller is enough
    interval: 30s
    input_series:
      - series: 'upkeep_controller_healthy{job="cloud-controller", instance="c1"}'
        values: 0x20
      - series: 'upkeep_controller_healthy{job="cloud-controller", instance="c2"}'
        values: 1x6 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: UpkeepNoController, exp_alerts: []}
      - eval_time: 5m
        alertname: UpkeepNoController
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No cloud controller works, so nothing can be started.
              runbook: docs/monitoring.md#upkeepnocontroller

  - name: only our own daemons count, and not during a restart
    interval: 30s
    input_series:
      - series: 'up{job="dea-agent", instance="a1"}'
        values: 1 0x20
      - series: 'up{job="dea-agent", instance="a2"}'
        values: 1 0 0 1x18
      - series: 'up{job="node", instance="n1"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 1m, alertname: UpkeepDaemonDown, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepDaemonDown
        exp_alerts:
          - exp_labels: {severity: warning, job: dea-agent, instance: a1}
            exp_annotations:
              summary: The dea-agent at a1 cannot be scraped.
              runbook: docs/monitoring.md#upkeepdaemondown

  - name: a slow start passes, and a lasting fault does not
    interval: 30s
    input_series:
      - series: 'upkeep_manager_healthy{job="health-manager", instance="m1"}'
        values: 0 0 1 1 1 0x10
      - series: 'upkeep_agent_healthy{job="dea-agent", instance="a1"}'
        values: 1x15
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepDaemonUnhealthy, exp_alerts: []}
      - eval_time: 4m
        alertname: UpkeepDaemonUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, job: health-manager, instance: m1}
            exp_annotations:
              summary: The health-manager at m1 reports a problem.
              runbook: docs/monitoring.md#upkeepdaemonunhealthy

  - name: it cannot hear the bus
    interval: 30s
    input_series:
      - series: 'upkeep_manager_view_trusted{job="health-manager", instance="m1"}'
        values: 0 1 1 1 0x10
    alert_rule_test:
      - {eval_time: 90s, alertname: UpkeepViewStale, exp_alerts: []}
      - eval_time: 4m
        alertname: UpkeepViewStale
        exp_alerts:
          - exp_labels: {severity: warning, job: health-manager, instance: m1}
            exp_annotations:
              summary: The manager at m1 has an old picture of the cluster.
              runbook: docs/monitoring.md#upkeepviewstale

  - name: it cannot read the database
    interval: 30s
    input_series:
      - series: 'upkeep_manager_view_trusted{job="health-manager", instance="m1"}'
        values: 1x14
      - series: 'upkeep_manager_desired_age_seconds{job="health-manager", instance="m1"}'
        values: 1 1 1 1+30x10
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepViewStale, exp_alerts: []}
      - eval_time: 5m
        alertname: UpkeepViewStale
        exp_alerts:
          - exp_labels: {severity: warning, job: health-manager, instance: m1}
            exp_annotations:
              summary: The manager at m1 has an old picture of the cluster.
              runbook: docs/monitoring.md#upkeepviewstale

  - name: after a restore
    interval: 30s
    input_series:
      - series: 'upkeep_manager_held_instances{job="health-manager", instance="m1"}'
        values: 0x4 3x10
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepInstancesHeld, exp_alerts: []}
      - eval_time: 4m
        alertname: UpkeepInstancesHeld
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Instances that the database does not account for are being left alone.
              runbook: docs/monitoring.md#upkeepinstancesheld

  - name: a pause is forgotten, and a takeover does not restart the wait
    interval: 30s
    input_series:
      - series: 'upkeep_manager_healing_paused{job="health-manager", instance="m1"}'
        values: 1x60 stale
      - series: 'upkeep_manager_healing_paused{job="health-manager", instance="m2"}'
        values: _x62 1x68 0x10
    alert_rule_test:
      - {eval_time: 55m, alertname: UpkeepHealingPaused, exp_alerts: []}
      - eval_time: 62m
        alertname: UpkeepHealingPaused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Healing has been paused for an hour, for some apps or all.
              runbook: docs/monitoring.md#upkeephealingpaused
      - {eval_time: 68m, alertname: UpkeepHealingPaused, exp_alerts: []}

  - name: one app is paused briefly, and then for good
    interval: 30s
    input_series:
      - series: 'upkeep_manager_healing_paused{job="health-manager", instance="m1"}'
        values: 0x180
      - series: 'upkeep_manager_paused_apps{job="health-manager", instance="m1"}'
        values: 1x20 0x19 1x140
    alert_rule_test:
      - {eval_time: 62m, alertname: UpkeepHealingPaused, exp_alerts: []}
      - eval_time: 82m
        alertname: UpkeepHealingPaused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Healing has been paused for an hour, for some apps or all.
              runbook: docs/monitoring.md#upkeephealingpaused

  - name: one typing error passes, and a broken sender does not
    interval: 30s
    input_series:
      - series: 'upkeep_manager_bad_msgs_received_total{job="health-manager", instance="m1"}'
        values: 0 1x40
      - series: 'upkeep_agent_bad_msgs_received_total{job="dea-agent", instance="a1"}'
        values: 0+2x40
    alert_rule_test:
      - {eval_time: 4m, alertname: UpkeepBadMessages, exp_alerts: []}
      - eval_time: 12m
        alertname: UpkeepBadMessages
        exp_alerts:
          - exp_labels: {severity: warning, job: dea-agent, instance: a1}
            exp_annotations:
              summary: The dea-agent at a1 keeps receiving malformed messages.
              runbook: docs/monitoring.md#upkeepbadmessages

  - name: an overrun
    interval: 30s
    input_series:
      - series: 'upkeep_manager_bus_overruns_total{job="health-manager", instance="m1"}'
        values: 0x4 1x40
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepMessagesDropped, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepMessagesDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: health-manager, instance: m1}
            exp_annotations:
              summary: The health-manager at m1 has dropped messages or events.
              runbook: docs/monitoring.md#upkeepmessagesdropped
      - {eval_time: 15m, alertname: UpkeepMessagesDropped, exp_alerts: []}

  - name: lost events
    interval: 30s
    input_series:
      - series: 'upkeep_manager_events_dropped_total{job="health-manager", instance="m1"}'
        values: 0x4 70x10
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepMessagesDropped, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepMessagesDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: health-manager, instance: m1}
            exp_annotations:
              summary: The health-manager at m1 has dropped messages or events.
              runbook: docs/monitoring.md#upkeepmessagesdropped

  - name: a takeover does not restart the wait, and a stopped app is not down
    interval: 30s
    input_series:
      - series: 'upkeep_manager_app_wanted_instances{job="health-manager", instance="m1", app="web"}'
        values: 2x5 stale
      - series: 'upkeep_manager_app_finished_instances{job="health-manager", instance="m1", app="web"}'
        values: 0x5 stale
      - series: 'upkeep_manager_app_ready_instances{job="health-manager", instance="m1", app="web"}'
        values: 2 0x4 stale
      - series: 'upkeep_manager_app_wanted_instances{job="health-manager", instance="m2", app="web"}'
        values: _x6 2x10
      - series: 'upkeep_manager_app_finished_instances{job="health-manager", instance="m2", app="web"}'
        values: _x6 0x10
      - series: 'upkeep_manager_app_ready_instances{job="health-manager", instance="m2", app="web"}'
        values: _x6 0x10
      - series: 'upkeep_manager_app_wanted_instances{job="health-manager", instance="m2", app="idle"}'
        values: 0x16
      - series: 'upkeep_manager_app_finished_instances{job="health-manager", instance="m2", app="idle"}'
        values: 0x16
      - series: 'upkeep_manager_app_ready_instances{job="health-manager", instance="m2", app="idle"}'
        values: 0x16
    alert_rule_test:
      - {eval_time: 4m, alertname: UpkeepAppDown, exp_alerts: []}
      - eval_time: 6m
        alertname: UpkeepAppDown
        exp_alerts:
          - exp_labels: {severity: critical, app: web}
            exp_annotations:
              summary: web has no ready instance.
              runbook: docs/monitoring.md#upkeepappdown

  - name: each new attempt does not clear it, and one bad minute does not raise it
    interval: 30s
    input_series:
      - series: 'upkeep_manager_app_flapping_instances{job="health-manager", instance="m1", app="web"}'
        values: 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1
      - series: 'upkeep_manager_app_flapping_instances{job="health-manager", instance="m1", app="api"}'
        values: 0 1 1 0x12
    alert_rule_test:
      - {eval_time: 3m, alertname: UpkeepAppFlapping, exp_alerts: []}
      - eval_time: 6m
        alertname: UpkeepAppFlapping
        exp_alerts:
          - exp_labels: {severity: warning, app: web}
            exp_annotations:
              summary: web keeps crashing.
              runbook: docs/monitoring.md#upkeepappflapping

  - name: the standby is not counted
    interval: 30s
    input_series:
      - series: 'upkeep_manager_wanted_instances{job="health-manager", instance="m1"}'
        values: 5x50
      - series: 'upkeep_manager_finished_instances{job="health-manager", instance="m1"}'
        values: 0x50
      - series: 'upkeep_manager_ready_instances{job="health-manager", instance="m1"}'
        values: 5x22 4x28
      - series: 'upkeep_manager_standby_wanted_instances{job="health-manager", instance="m2"}'
        values: 5x50
      - series: 'upkeep_manager_standby_ready_instances{job="health-manager", instance="m2"}'
        values: 0x50
    alert_rule_test:
      - {eval_time: 11m, alertname: UpkeepInstancesMissing, exp_alerts: []}
      - {eval_time: 15m, alertname: UpkeepInstancesMissing, exp_alerts: []}
      - eval_time: 22m
        alertname: UpkeepInstancesMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Fewer instances are ready than are wanted.
              runbook: docs/monitoring.md#upkeepinstancesmissing

  - name: finished work is neither down nor missing, but what is left of it can be
    interval: 30s
    input_series:
      - series: 'upkeep_manager_app_wanted_instances{job="health-manager", instance="m1", app="done"}'
        values: 2x50
      - series: 'upkeep_manager_app_finished_instances{job="health-manager", instance="m1", app="done"}'
        values: 2x50
      - series: 'upkeep_manager_app_ready_instances{job="health-manager", instance="m1", app="done"}'
        values: 0x50
      - series: 'upkeep_manager_app_wanted_instances{job="health-manager", instance="m1", app="half"}'
        values: 2x50
      - series: 'upkeep_manager_app_finished_instances{job="health-manager", instance="m1", app="half"}'
        values: 1x50
      - series: 'upkeep_manager_app_ready_instances{job="health-manager", instance="m1", app="half"}'
        values: 1x23 0x26
      - series: 'upkeep_manager_wanted_instances{job="health-manager", instance="m1"}'
        values: 4x50
      - series: 'upkeep_manager_finished_instances{job="health-manager", instance="m1"}'
        values: 3x50
      - series: 'upkeep_manager_ready_instances{job="health-manager", instance="m1"}'
        values: 1x23 0x26
    alert_rule_test:
      - {eval_time: 11m, alertname: UpkeepAppDown, exp_alerts: []}
      - {eval_time: 11m, alertname: UpkeepInstancesMissing, exp_alerts: []}
      - eval_time: 23m
        alertname: UpkeepAppDown
        exp_alerts:
          - exp_labels: {severity: critical, app: half}
            exp_annotations:
              summary: half has no ready instance.
              runbook: docs/monitoring.md#upkeepappdown
      - eval_time: 23m
        alertname: UpkeepInstancesMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Fewer instances are ready than are wanted.
              runbook: docs/monitoring.md#upkeepinstancesmissing

  - name: a burst passes, and a standing queue does not
    interval: 30s
    input_series:
      - series: 'upkeep_manager_queue_length{job="health-manager", instance="m1"}'
        values: 900 300 0 0 40x14
    alert_rule_test:
      - {eval_time: 1m, alertname: UpkeepStartsQueued, exp_alerts: []}
      - eval_time: 8m
        alertname: UpkeepStartsQueued
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The rate limit has been holding starts back.
              runbook: docs/monitoring.md#upkeepstartsqueued

  - name: lost instances come back slowly
    interval: 30s
    input_series:
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="60"}'
        values: 0x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="120"}'
        values: 0+1x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="+Inf"}'
        values: 0+1x20
    alert_rule_test:
      - eval_time: 8m
        alertname: UpkeepSlowHealing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Replacing lost instances takes more than a minute.
              runbook: docs/monitoring.md#upkeepslowhealing

  - name: back-off after crashes does not count
    interval: 30s
    input_series:
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="60"}'
        values: 0+1x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="120"}'
        values: 0+1x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="agent_lost", le="+Inf"}'
        values: 0+1x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="crash", le="60"}'
        values: 0x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="crash", le="120"}'
        values: 0+9x20
      - series: 'upkeep_manager_recovery_seconds_bucket{job="health-manager", instance="m1", cause="crash", le="+Inf"}'
        values: 0+9x20
    alert_rule_test:
      - {eval_time: 8m, alertname: UpkeepSlowHealing, exp_alerts: []}

  - name: the first loss is seen, and a clean exit is none
    interval: 30s
    input_series:
      - series: 'upkeep_manager_events_total{job="health-manager", instance="m1", kind="agent_lost"}'
        values: 0x4 1x40
      - series: 'upkeep_manager_events_total{job="health-manager", instance="m1", kind="agent_left"}'
        values: 0 1x40
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepAgentLost, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepAgentLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An agent fell silent and was given up for lost.
              runbook: docs/monitoring.md#upkeepagentlost
      - {eval_time: 15m, alertname: UpkeepAgentLost, exp_alerts: []}

  - name: it fires at once, and ends with the brake
    interval: 30s
    input_series:
      - series: 'upkeep_manager_mass_loss_brake{job="health-manager", instance="m1"}'
        values: 0 0 1 1 0 0
    alert_rule_test:
      - {eval_time: 30s, alertname: UpkeepMassLossBrake, exp_alerts: []}
      - eval_time: 1m
        alertname: UpkeepMassLossBrake
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Most agents are silent, and the manager is waiting before it replaces their instances.
              runbook: docs/monitoring.md#upkeepmasslossbrake
      - {eval_time: 2m, alertname: UpkeepMassLossBrake, exp_alerts: []}

  - name: an agent that returns soon passes, and one that stays away does not
    interval: 30s
    input_series:
      - series: 'upkeep_manager_unconfirmed_instances{job="health-manager", instance="m1"}'
        values: 1 1 1 0 1x7 0 0
    alert_rule_test:
      - {eval_time: 1m, alertname: UpkeepInstancesUnconfirmed, exp_alerts: []}
      - {eval_time: 3m, alertname: UpkeepInstancesUnconfirmed, exp_alerts: []}
      - eval_time: 5m
        alertname: UpkeepInstancesUnconfirmed
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Work that must never run twice is on a silent agent, and is not being replaced.
              runbook: docs/monitoring.md#upkeepinstancesunconfirmed
      - {eval_time: 6m, alertname: UpkeepInstancesUnconfirmed, exp_alerts: []}

  - name: a short wait passes, and a long one does not
    interval: 30s
    input_series:
      - series: 'upkeep_manager_no_room_instances{job="health-manager", instance="m1"}'
        values: 1 1 0 0 2x10
    alert_rule_test:
      - {eval_time: 90s, alertname: UpkeepNoRoom, exp_alerts: []}
      - eval_time: 5m
        alertname: UpkeepNoRoom
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Instances are waiting because no agent can take them.
              runbook: docs/monitoring.md#upkeepnoroom

  - name: one full agent is not a full fleet
    interval: 30s
    input_series:
      - series: 'upkeep_agent_apps_max_memory{job="dea-agent", instance="a1"}'
        values: 1000x50
      - series: 'upkeep_agent_apps_max_memory{job="dea-agent", instance="a2"}'
        values: 1000x50
      - series: 'upkeep_agent_available_memory{job="dea-agent", instance="a1"}'
        values: 0x50
      - series: 'upkeep_agent_available_memory{job="dea-agent", instance="a2"}'
        values: 900x24 100x26
    alert_rule_test:
      - {eval_time: 12m, alertname: UpkeepCapacityLow, exp_alerts: []}
      - eval_time: 23m
        alertname: UpkeepCapacityLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The agents are more than 90% full.
              runbook: docs/monitoring.md#upkeepcapacitylow

  - name: places run out before memory does
    interval: 30s
    input_series:
      - series: 'upkeep_agent_max_instances{job="dea-agent", instance="a1"}'
        values: 1024x24
      - series: 'upkeep_agent_num_apps{job="dea-agent", instance="a1"}'
        values: 1000x24
    alert_rule_test:
      - eval_time: 11m
        alertname: UpkeepCapacityLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The agents are more than 90% full.
              runbook: docs/monitoring.md#upkeepcapacitylow

  - name: callers' mistakes do not count
    interval: 30s
    input_series:
      - series: 'upkeep_controller_responses_total{job="cloud-controller", instance="c1", status="2xx"}'
        values: 0+10x50
      - series: 'upkeep_controller_responses_total{job="cloud-controller", instance="c1", status="4xx"}'
        values: 0+10x50
      - series: 'upkeep_controller_responses_total{job="cloud-controller", instance="c1", status="5xx"}'
        values: 0x20 5+5x30
    alert_rule_test:
      - {eval_time: 10m, alertname: UpkeepApiErrors, exp_alerts: []}
      - eval_time: 20m
        alertname: UpkeepApiErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than 5% of API requests fail on the server.
              runbook: docs/monitoring.md#upkeepapierrors

  - name: slow reads
    interval: 30s
    input_series:
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="1"}'
        values: 0x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="2.5"}'
        values: 0+5x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="+Inf"}'
        values: 0+5x24
    alert_rule_test:
      - eval_time: 12m
        alertname: UpkeepApiSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than a tenth of API requests take over a second.
              runbook: docs/monitoring.md#upkeepapislow

  - name: builds may take their time
    interval: 30s
    input_series:
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="1"}'
        values: 0+5x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="2.5"}'
        values: 0+5x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="read", le="+Inf"}'
        values: 0+5x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="build", le="1"}'
        values: 0x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="build", le="2.5"}'
        values: 0+5x24
      - series: 'upkeep_controller_request_seconds_bucket{job="cloud-controller", instance="c1", kind="build", le="+Inf"}'
        values: 0+5x24
    alert_rule_test:
      - {eval_time: 12m, alertname: UpkeepApiSlow, exp_alerts: []}

  - name: one router that is down is a warning, and the last is critical
    interval: 30s
    input_series:
      - series: 'up{job="router", instance="r1"}'
        values: 0x20
      - series: 'upkeep_router_healthy{job="router", instance="r2"}'
        values: 1x6 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: UpkeepNoRouter, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepDaemonDown
        exp_alerts:
          - exp_labels: {severity: warning, job: router, instance: r1}
            exp_annotations:
              summary: The router at r1 cannot be scraped.
              runbook: docs/monitoring.md#upkeepdaemondown
      - eval_time: 5m
        alertname: UpkeepNoRouter
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No router is healthy, so requests may not reach the apps.
              runbook: docs/monitoring.md#upkeepnorouter

  - name: an app's errors are judged over all routers, and an idle app has none
    interval: 30s
    input_series:
      - series: 'upkeep_router_app_requests_total{job="router", instance="r1", app="shop"}'
        values: 0+10x50
      - series: 'upkeep_router_app_errors_total{job="router", instance="r1", app="shop"}'
        values: 0x20 2+2x30
      - series: 'upkeep_router_app_requests_total{job="router", instance="r1", app="web"}'
        values: 0+10x50
      - series: 'upkeep_router_app_errors_total{job="router", instance="r1", app="web"}'
        values: 0+2x50
      - series: 'upkeep_router_app_requests_total{job="router", instance="r2", app="web"}'
        values: 0+90x50
      - series: 'upkeep_router_app_errors_total{job="router", instance="r2", app="web"}'
        values: 0x50
      - series: 'upkeep_router_app_requests_total{job="router", instance="r1", app="idle"}'
        values: 3x50
      - series: 'upkeep_router_app_errors_total{job="router", instance="r1", app="idle"}'
        values: 3x50
    alert_rule_test:
      - {eval_time: 10m, alertname: UpkeepAppErrors, exp_alerts: []}
      - eval_time: 20m
        alertname: UpkeepAppErrors
        exp_alerts:
          - exp_labels: {severity: warning, app: shop}
            exp_annotations:
              summary: More than 5% of the requests to shop end in a 5xx status.
              runbook: docs/monitoring.md#upkeepapperrors

  - name: a failed rollout is news for ten minutes, and a controller's restart is none
    interval: 30s
    input_series:
      - series: 'upkeep_controller_failed_rollouts_total{job="cloud-controller", instance="c1"}'
        values: 0x4 1x26 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: UpkeepRolloutFailed, exp_alerts: []}
      - eval_time: 3m
        alertname: UpkeepRolloutFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A rollout failed, and was reverted or halted.
              runbook: docs/monitoring.md#upkeeprolloutfailed
      - {eval_time: 18m, alertname: UpkeepRolloutFailed, exp_alerts: []}

  - name: a few retries are no cause for alarm, but a stuck outbox and a lost notification are
    interval: 1m
    input_series:
      - series: 'upkeep_controller_notifications_pending{job="cloud-controller", instance="c1"}'
        values: 0 1 1 1 0x5 2x19 0x120
      - series: 'upkeep_controller_notifications_failed_total{job="cloud-controller", instance="c1"}'
        values: 0x49 1x100
    alert_rule_test:
      - {eval_time: 9m, alertname: UpkeepNotificationsFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: UpkeepNotificationsFailing
        exp_alerts: &notifications-failing
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Notifications are not reaching the webhook.
              runbook: docs/monitoring.md#upkeepnotificationsfailing
      - {eval_time: 40m, alertname: UpkeepNotificationsFailing, exp_alerts: []}
      - {eval_time: 60m, alertname: UpkeepNotificationsFailing, exp_alerts: *notifications-failing}
      - {eval_time: 120m, alertname: UpkeepNotificationsFailing, exp_alerts: []}
