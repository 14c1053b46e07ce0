# For `promtool test rules`. In each case the job `bad` must alert, and no other.
rule_files: [alerts.yaml]
tests:
  - name: attach is stuck
    interval: 1m
    input_series:
      - series: csi_attacher_oldest_pending_seconds{job="bad", instance="a", operation="attach"}
        values: 0+60x20
      - series: csi_attacher_oldest_pending_seconds{job="bad", instance="b", operation="attach"}
        values: 0x20
      - series: csi_attacher_oldest_pending_seconds{job="busy", operation="attach"}
        values: 300x20
    alert_rule_test:
      - { eval_time: 10m, alertname: CSIAttacherAttachStuck }
      - { eval_time: 15m, alertname: CSIAttacherDetachStuck }
      - eval_time: 15m
        alertname: CSIAttacherAttachStuck
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: A volume has waited 15m 0s to be attached, and its pod cannot start.
              runbook_url: docs/troubleshooting.md#attach-is-stuck

  - name: detach is stuck, and then finishes
    interval: 1m
    input_series:
      - series: csi_attacher_oldest_pending_seconds{job="bad", operation="detach"}
        values: 0+60x15 0
    alert_rule_test:
      - { eval_time: 10m, alertname: CSIAttacherDetachStuck }
      - { eval_time: 15m, alertname: CSIAttacherAttachStuck }
      - eval_time: 15m
        alertname: CSIAttacherDetachStuck
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: A volume has waited 15m 0s to be detached, and may be needed elsewhere.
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
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherNoLeader }
      - eval_time: 10m
        alertname: CSIAttacherNoLeader
        exp_alerts:
          - exp_labels: { job: bad, severity: critical }
            exp_annotations:
              summary: No replica holds the Lease, so nothing is attached or detached.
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
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherAbsent }
      - eval_time: 10m
        alertname: CSIAttacherAbsent
        exp_alerts:
          - exp_labels: { job: bad, severity: critical }
            exp_annotations:
              summary: No replica of the attacher can be scraped any more.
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
              runbook_url: docs/troubleshooting.md#the-driver-is-unreachable
