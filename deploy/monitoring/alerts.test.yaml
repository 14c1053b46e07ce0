# For `promtool test rules`. In each case the job `bad` must alert, and no other.
rule_files: [alerts.yaml]
tests:
  - name: attach is stuck, and the oldest changes without restarting the alert
    interval: 1m
    input_series:
      - series: csi_attacher_oldest_pending_seconds{job="bad", instance="a", operation="attach"}
        values: 0+60x20
      - series: csi_attacher_oldest_pending_seconds{job="bad", instance="b", operation="attach"}
        values: 0x20
      - series: csi_attacher_oldest_pending_seconds{job="busy", operation="attach"}
        values: 300x20
      - series: csi_attacher_oldest_pending_info{job="bad", operation="attach", volume="pv-1", node_name="n1"}
        values: 1x14 stale
      - series: csi_attacher_oldest_pending_info{job="bad", operation="attach", volume="pv-2", node_name="n2"}
        values: _x15 1 stale
      - series: csi_attacher_oldest_pending_info{job="busy", operation="attach", volume="other", node_name="n"}
        values: 1x20
      - series: csi_attacher_driver_info{job="busy", driver_name="other"}
        values: 1x20
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 10m, alertname: CSIAttacherAttachStuck }
      - { eval_time: 15m, alertname: CSIAttacherDetachStuck }
      - eval_time: 15m
        alertname: CSIAttacherAttachStuck
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: Volume pv-2 on node n2 has waited 15m 0s to be attached, and its pod cannot start.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#attach-is-stuck
      - eval_time: 16m
        alertname: CSIAttacherAttachStuck
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: A volume has waited 16m 0s to be attached, and its pod cannot start.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#attach-is-stuck

  - name: detach is stuck, and then finishes
    interval: 1m
    input_series:
      - series: csi_attacher_oldest_pending_seconds{namespace="ns", job="bad", operation="detach"}
        values: 0+60x15 0
      - series: csi_attacher_oldest_pending_info{namespace="ns", job="bad", operation="attach", volume="other", node_name="n"}
        values: 1x16
      - series: csi_attacher_oldest_pending_info{namespace="ns", job="bad", operation="detach", volume="pv-1", node_name="n1"}
        values: 1x15 stale
      - series: csi_attacher_driver_info{namespace="ns", job="bad", driver_name="d"}
        values: 1x30
      - series: csi_attacher_driver_info{namespace="another", job="bad", driver_name="other"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 10m, alertname: CSIAttacherDetachStuck }
      - { eval_time: 15m, alertname: CSIAttacherAttachStuck }
      - eval_time: 15m
        alertname: CSIAttacherDetachStuck
        exp_alerts:
          - exp_labels: { namespace: ns, job: bad, severity: warning }
            exp_annotations:
              summary: Volume pv-1 on node n1 has waited 15m 0s to be detached, and may be needed elsewhere.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#detach-is-stuck
      - { eval_time: 16m, alertname: CSIAttacherDetachStuck }

  - name: no leader
    interval: 1m
    input_series:
      - series: leader_election_master_status{job="bad", instance="attacher"}
        values: 1 1 0x10
      - series: workqueue_depth{job="bad", instance="attacher", name="csi-attacher-va"}
        values: 0x12
      - series: leader_election_master_status{job="bad", instance="provisioner"}
        values: 1x12
      - series: leader_election_master_status{job="handover", instance="a"}
        values: 1 1 0x10
      - series: workqueue_depth{job="handover", instance="a", name="csi-attacher-va"}
        values: 0x12
      - series: leader_election_master_status{job="handover", instance="b"}
        values: 0 0 0 1x9
      - series: workqueue_depth{job="handover", instance="b", name="csi-attacher-va"}
        values: 0x12
      - series: leader_election_master_status{job="scheduler", instance="standby"}
        values: 0x12
      - series: workqueue_depth{job="without-election", instance="a", name="csi-attacher-va"}
        values: 0x12
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherNoLeader }
      - eval_time: 10m
        alertname: CSIAttacherNoLeader
        exp_alerts:
          - exp_labels: { job: bad, severity: critical }
            exp_annotations:
              summary: No replica holds the Lease, so nothing is attached or detached.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#no-leader

  - name: no replica
    interval: 1m
    input_series:
      - series: workqueue_depth{job="bad", instance="a", name="csi-attacher-va"}
        values: 0 0 stale
      - series: workqueue_depth{job="rollout", instance="old", name="csi-attacher-va"}
        values: 0 0 stale
      - series: workqueue_depth{job="rollout", instance="new", name="csi-attacher-va"}
        values: _ _ _ _ 0x10
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1 1 stale
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherAbsent }
      - eval_time: 10m
        alertname: CSIAttacherAbsent
        exp_alerts:
          - exp_labels: { job: bad, severity: critical }
            exp_annotations:
              summary: No replica of the attacher can be scraped any more.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#no-leader

  - name: the driver returns errors
    interval: 1m
    input_series:
      - series: csi_sidecar_operations_seconds_count{job="bad", driver_name="d", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/ControllerUnpublishVolume"}
        values: 0+2x30
      - series: csi_sidecar_operations_seconds_count{job="bad", driver_name="d", grpc_status_code="OK",
          method_name="/csi.v1.Controller/ControllerUnpublishVolume"}
        values: 0+2x30
      - series: csi_sidecar_operations_seconds_count{job="mostly-fine", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0+1x30
      - series: csi_sidecar_operations_seconds_count{job="mostly-fine", grpc_status_code="OK",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0+9x30
      - series: csi_sidecar_operations_seconds_count{job="one-bad-moment", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0 50x29
      - series: csi_sidecar_operations_seconds_count{job="provisioner", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/CreateVolume"}
        values: 0+9x30
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 10m, alertname: CSIAttacherDriverErrors }
      - eval_time: 17m
        alertname: CSIAttacherDriverErrors
        exp_alerts:
          - exp_labels:
              job: bad
              driver_name: d
              method_name: /csi.v1.Controller/ControllerUnpublishVolume
              severity: warning
            exp_annotations:
              summary: d fails 50% of /csi.v1.Controller/ControllerUnpublishVolume calls.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#the-driver-returns-errors

  - name: the driver is unreachable
    interval: 1m
    input_series:
      - series: csi_attacher_driver_connected{job="bad", instance="a"}
        values: 1 1 0x10
      - series: csi_attacher_driver_connected{job="restarting", instance="a"}
        values: 1 1 0 0 1x8
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherDriverUnreachable }
      - eval_time: 10m
        alertname: CSIAttacherDriverUnreachable
        exp_alerts:
          - exp_labels: { job: bad, instance: a, severity: warning }
            exp_annotations:
              summary: The attacher at a has no connection to its driver.
              description: The driver has not told its name.
              runbook_url: docs/troubleshooting.md#the-driver-is-unreachable

  - name: a replica is blind
    interval: 1m
    input_series:
      - series: csi_attacher_blind{job="bad", instance="a", resource="csinodes"}
        values: 0 1x10
      - series: csi_attacher_blind{job="bad", instance="b", resource="csinodes"}
        values: 0x11
      - series: csi_attacher_blind{job="blip", instance="a", resource="csinodes"}
        values: 0 0 0 0 1 1 0
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 2m, alertname: CSIAttacherBlind }
      - eval_time: 5m
        alertname: CSIAttacherBlind
        exp_alerts:
          - exp_labels: { job: bad, instance: a, resource: csinodes, severity: warning }
            exp_annotations:
              summary: The attacher at a cannot list or watch csinodes.
              description: The driver is d.
              runbook_url: docs/monitoring.md#a-replica-is-blind

  - name: every call for a node fails, until one succeeds
    interval: 1m
    input_series:
      - series: csi_attacher_node_failing_seconds{job="bad", node_name="n1"}
        values: 0+60x10 stale
      - series: csi_attacher_node_failing_seconds{job="flaky", node_name="n1"}
        values: 0+60x4 0+60x4 0+60x4
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherNodeFailing }
      - eval_time: 10m
        alertname: CSIAttacherNodeFailing
        exp_alerts:
          - exp_labels: { job: bad, node_name: n1, severity: warning }
            exp_annotations:
              summary: Every call for node n1 has hung or failed for 10m 0s.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#a-dead-node
      - { eval_time: 11m, alertname: CSIAttacherNodeFailing }

  - name: calls hang on many nodes
    interval: 1m
    input_series:
      - series: csi_attacher_suspect_nodes{job="bad"}
        values: 0 12x10
      - series: csi_attacher_suspect_nodes{job="few"}
        values: 5x11
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 5m, alertname: CSIAttacherManyNodesHanging }
      - eval_time: 10m
        alertname: CSIAttacherManyNodesHanging
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: Calls time out for 12 nodes, so a zone or the back end may be down.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#a-dead-node

  - name: orphans stay, across a change of leader
    interval: 1m
    input_series:
      - series: csi_attacher_orphans{job="bad", instance="a", kind="Listed"}
        values: 2x8 0x21
      - series: csi_attacher_orphans{job="bad", instance="b", kind="Listed"}
        values: 0x10 2x9 0x9
      - series: csi_attacher_orphans{job="undone", kind="NeverAttached"}
        values: 1x7 0x22
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 14m, alertname: CSIAttacherOrphans }
      - eval_time: 16m
        alertname: CSIAttacherOrphans
        exp_alerts:
          - exp_labels: { job: bad, kind: Listed, severity: warning }
            exp_annotations:
              summary: "Disks that may be published to a node with no attachment: 2 of kind Listed."
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#an-orphan
      - { eval_time: 27m, alertname: CSIAttacherOrphans }
