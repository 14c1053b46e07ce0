# For `promtool test rules`: each alert's limits and words. In each case the job `bad` must alert, and no other.
# incidents.test.yaml shows which one fires in a real incident.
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
        values: 0+9x30
      - series: csi_sidecar_operations_seconds_count{job="bad", driver_name="d", grpc_status_code="OK",
          method_name="/csi.v1.Controller/ControllerUnpublishVolume"}
        values: 0+9x30
      - series: csi_sidecar_operations_seconds_count{job="mostly-fine", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0+1x30
      - series: csi_sidecar_operations_seconds_count{job="mostly-fine", grpc_status_code="OK",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0+9x30
      - series: csi_sidecar_operations_seconds_count{job="one-bad-moment", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/ControllerPublishVolume"}
        values: 0 50x29
      - series: csi_attacher_driver_info{job="mostly-fine", driver_name="d"}
        values: 1x30
      - series: csi_attacher_driver_info{job="one-bad-moment", driver_name="d"}
        values: 1x30
      - series: csi_attacher_driver_info{job="provisioner", driver_name="d"}
        values: 1x30
      - series: csi_sidecar_operations_seconds_count{job="provisioner", grpc_status_code="Internal",
          method_name="/csi.v1.Controller/CreateVolume"}
        values: 0+9x30
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 5m, alertname: CSIAttacherDriverErrors }
      - eval_time: 17m
        alertname: CSIAttacherDriverErrors
        exp_alerts:
          - exp_labels:
              job: bad
              driver_name: d
              severity: warning
            exp_annotations:
              summary: d fails its calls, whatever the node, mostly with Internal.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#the-driver-returns-errors

  - name: the driver is unreachable
    interval: 1m
    input_series:
      - series: csi_attacher_driver_connected{job="bad", instance="a"}
        values: 1 1 0x10
      - series: csi_attacher_driver_connected{job="bad", instance="b"}
        values: 1x12
      - series: csi_attacher_driver_connected{cluster="other", job="bad", instance="a"}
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
          - exp_labels: { cluster: other, job: bad, severity: critical }
            exp_annotations:
              summary: No replica has a connection to its driver, so nothing is attached or detached.
              description: The driver has not told its name.
              runbook_url: docs/troubleshooting.md#the-driver-is-unreachable

  - name: a replica is blind
    interval: 1m
    input_series:
      - series: csi_attacher_blind{job="bad", instance="a", resource="csinodes"}
        values: 0 1x10
      - series: csi_attacher_blind{job="bad", instance="b", resource="csinodes"}
        values: 0x11
      - series: csi_attacher_blind{cluster="other", job="bad", instance="a", resource="csinodes"}
        values: 0 1x10
      - series: csi_attacher_blind{job="blip", instance="a", resource="csinodes"}
        values: 0 0 0 0 1 1 0
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 2m, alertname: CSIAttacherBlind }
      - eval_time: 5m
        alertname: CSIAttacherBlind
        exp_alerts:
          - exp_labels: { cluster: other, job: bad, severity: critical }
            exp_annotations:
              summary: No replica can list or watch csinodes.
              description: The driver has not told its name.
              runbook_url: docs/monitoring.md#a-replica-is-blind
          - exp_labels: { job: bad, instance: a, severity: warning }
            exp_annotations:
              summary: The attacher at a cannot follow the cluster.
              description: The driver is d.
              runbook_url: docs/monitoring.md#a-replica-is-blind

  - name: every call for a node fails, until one succeeds
    interval: 1m
    input_series:
      - series: csi_attacher_node_failing_seconds{job="bad", node_name="n1", others_succeed="true"}
        values: 0+60x10 stale
      - series: csi_attacher_node_failing_seconds{job="quiet", node_name="n1", others_succeed="false"}
        values: 0+60x12
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 4m, alertname: CSIAttacherNodeFailing }
      - eval_time: 10m
        alertname: CSIAttacherNodeFailing
        exp_alerts:
          - exp_labels: { job: bad, node_name: n1, severity: warning }
            exp_annotations:
              summary: Every call for node n1 has hung or failed for 10m 0s, while other nodes' succeed.
              description: The driver is d.
              runbook_url: docs/troubleshooting.md#a-dead-node
      - { eval_time: 11m, alertname: CSIAttacherNodeFailing }

  - name: calls hang on many nodes
    interval: 1m
    input_series:
      - series: csi_attacher_failing_nodes{job="bad", others_succeed="true"}
        values: 0 12x10
      - series: csi_attacher_failing_nodes{job="few", others_succeed="true"}
        values: 5x11
      - series: csi_attacher_driver_info{job="bad", driver_name="d"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 4m, alertname: CSIAttacherManyNodesHanging }
      - eval_time: 10m
        alertname: CSIAttacherManyNodesHanging
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: Every call for 12 nodes hangs or fails while others succeed, so a zone may be down.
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

  - name: a dead node holds volumes, and its failing calls add no second alert
    interval: 1m
    input_series:
      - series: kube_node_status_condition{node="dead", condition="Ready", status="true"}
        values: 1 0x12
      - series: kube_node_status_condition{node="empty", condition="Ready", status="true"}
        values: 0x13
      - series: kube_node_status_condition{node="fine", condition="Ready", status="true"}
        values: 1x13
      - series: kube_volumeattachment_info{node="dead", volumeattachment="a"}
        values: 1x13
      - series: kube_volumeattachment_info{node="dead", volumeattachment="b"}
        values: 1x13
      - series: kube_volumeattachment_info{node="fine", volumeattachment="c"}
        values: 1x13
      - series: csi_attacher_node_failing_seconds{job="bad", node_name="dead", others_succeed="true"}
        values: _ 0+60x12
    alert_rule_test:
      - { eval_time: 6m, alertname: CSIAttacherNodeDown }
      - { eval_time: 12m, alertname: CSIAttacherNodeFailing }
      - eval_time: 12m
        alertname: CSIAttacherNodeDown
        exp_alerts:
          - exp_labels: { node: dead, node_name: dead, severity: warning }
            exp_annotations:
              summary: Node dead is not Ready, and the 2 volumes that it holds cannot move.
              runbook_url: docs/troubleshooting.md#a-dead-node

  - name: a backlog does not shrink
    interval: 1m
    input_series:
      - series: workqueue_depth{job="bad", name="csi-attacher-va"}
        values: 90x10
      - series: csi_attacher_pending_operations{job="bad", operation="attach"}
        values: 100x10
      - series: csi_attacher_oldest_pending_seconds{job="bad", operation="attach"}
        values: 200x10
      - series: workqueue_depth{job="shrinking", name="csi-attacher-va"}
        values: 90-5x10
      - series: csi_attacher_pending_operations{job="shrinking", operation="attach"}
        values: 100-5x10
      - series: csi_attacher_oldest_pending_seconds{job="shrinking", operation="attach"}
        values: 200x10
    alert_rule_test:
      - eval_time: 10m
        alertname: CSIAttacherBacklog
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: At least 90 volumes wait for a worker, and the backlog is not shrinking.
              description: The driver has not told its name.
              runbook_url: docs/troubleshooting.md#attach-is-stuck

  - name: a single-node volume is on two nodes
    interval: 1m
    input_series:
      - series: csi_attacher_multi_attached_volumes{job="bad"}
        values: 0 1x5
    alert_rule_test:
      - eval_time: 4m
        alertname: CSIAttacherMultiAttached
        exp_alerts:
          - exp_labels: { job: bad, severity: critical }
            exp_annotations:
              summary: "Single-node volumes that are attached to two nodes, where both may write: 1."
              description: The driver has not told its name.
              runbook_url: docs/troubleshooting.md#multi-attach-error
