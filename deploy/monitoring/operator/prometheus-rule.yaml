# Generated from ../alerts.yaml by .ci/prometheus-rule. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: csi-attacher
spec:
  # `cluster`, `namespace` and `job` together are taken to mean the replicas of one driver's attacher.
  # Causes come before their effects, and each alert keeps quiet while one above it explains what it sees.
  # Annotations look up what can change. As labels, that would restart an alert whenever it does.
  #
  # After a change, run .ci/prometheus-rule. If an alert reads another metric, record incidents.test.yaml again.
  #
  # To turn each runbook_url into a link, put the address of your copy of this repository in front of it.
  #
  # An objective such as "99% of attaches end within a minute" is this ratio. It counts a wait only once that has ended,
  # and Kubernetes dates a request in whole seconds.
  #   sum(increase(csi_attacher_operation_duration_seconds_bucket{operation="attach", le=~"60|60.0"}[30d]))
  #     / sum(increase(csi_attacher_operation_duration_seconds_count{operation="attach"}[30d]))
  groups:
    - name: csi-attacher
      rules:
        # Without a replica the other alerts have no data. The Go attacher has this queue too, so a swap is no absence.
        - alert: CSIAttacherAbsent
          expr: |
            group by (cluster, namespace, job) (last_over_time(workqueue_depth{name="csi-attacher-va"}[6h]))
              unless group by (cluster, namespace, job) (workqueue_depth{name="csi-attacher-va"})
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica of the attacher can be scraped any more.
            description: &driver >-
              {{ with printf `last_over_time(csi_attacher_driver_info{cluster="%s", namespace="%s", job="%s"}[6h])`
              $labels.cluster $labels.namespace $labels.job | query -}}
              The driver is {{ first . | label "driver_name" }}.
              {{- else }}The driver has not told its name.{{ end }}
            runbook_url: docs/troubleshooting.md#no-leader

        - alert: CSIAttacherDriverUnreachable
          expr: max by (cluster, namespace, job) (csi_attacher_driver_connected) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica has a connection to its driver, so nothing is attached or detached.
            description: *driver
            runbook_url: docs/troubleshooting.md#the-driver-is-unreachable

        - alert: CSIAttacherDriverUnreachable
          expr: csi_attacher_driver_connected == 0 and on (cluster, namespace, job) csi_attacher_driver_connected == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The attacher at {{ $labels.instance }} has no connection to its driver.
            description: *driver
            runbook_url: docs/troubleshooting.md#the-driver-is-unreachable

        - alert: CSIAttacherBlind
          expr: min by (cluster, namespace, job) (max without (resource) (csi_attacher_blind)) == 1
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: >-
              No replica can list or watch {{ with printf `csi_attacher_blind{cluster="%s", namespace="%s", job="%s"} == 1`
              $labels.cluster $labels.namespace $labels.job | query }}{{ first . | label "resource" }}{{ end }}.
            description: *driver
            runbook_url: docs/monitoring.md#a-replica-is-blind

        - alert: CSIAttacherBlind
          expr: |
            max without (resource) (csi_attacher_blind) == 1
              and on (cluster, namespace, job) max without (resource) (csi_attacher_blind) == 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: The attacher at {{ $labels.instance }} cannot follow the cluster.
            description: *driver
            runbook_url: docs/monitoring.md#a-replica-is-blind

        # Other controllers serve this metric too, so the attachers are picked out by their queue.
        - alert: CSIAttacherNoLeader
          expr: |
            max by (cluster, namespace, job) (
              leader_election_master_status
                and on (cluster, namespace, job, instance) workqueue_depth{name="csi-attacher-va"}
            ) == 0
              unless on (cluster, namespace, job)
                ALERTS{alertname=~"CSIAttacher(DriverUnreachable|Blind)", severity="critical"}
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica holds the Lease, so nothing is attached or detached.
            description: *driver
            runbook_url: docs/troubleshooting.md#no-leader

        # One volume that cannot move fails on two nodes, so it takes three. The second case is a back end that fails
        # often but not always; the retries of a few volumes stay far below its rate.
        - alert: CSIAttacherDriverErrors
          expr: |
            max by (cluster, namespace, job, driver_name) (csi_attacher_driver_info) and on (cluster, namespace, job) (
              max by (cluster, namespace, job) (csi_attacher_failing_nodes{others_succeed="false"}) > 2
              or
              sum by (cluster, namespace, job) (rate(csi_sidecar_operations_seconds_count{
                method_name=~".*/Controller(Publish|Unpublish)Volume", grpc_status_code!="OK"
              }[3m])) > 0.05 > sum by (cluster, namespace, job) (rate(csi_sidecar_operations_seconds_count{
                method_name=~".*/Controller(Publish|Unpublish)Volume"
              }[3m])) / 4
                and on (cluster, namespace, job) rate(csi_sidecar_operations_seconds_count{
                  method_name=~".*/Controller(Publish|Unpublish)Volume", grpc_status_code="OK"
                }[3m]) > 0
                unless on (cluster, namespace, job) csi_attacher_failing_nodes{others_succeed="true"} > 0
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ $labels.driver_name }} fails its calls, whatever the node
              {{- with printf `topk(1, sum by (grpc_status_code) (increase(csi_sidecar_operations_seconds_count{cluster="%s",
              namespace="%s", job="%s", method_name=~".*/Controller(Publish|Unpublish)Volume", grpc_status_code!="OK"}[10m])))`
              $labels.cluster $labels.namespace $labels.job | query }}, mostly with {{ first . | label "grpc_status_code" }}
              {{- end }}.
            description: *driver
            runbook_url: docs/troubleshooting.md#the-driver-returns-errors

        - alert: CSIAttacherManyNodesHanging
          expr: |
            max by (cluster, namespace, job) (csi_attacher_failing_nodes{others_succeed="true"}) > 5
              unless on (cluster, namespace, job) ALERTS{alertname="CSIAttacherDriverErrors", alertstate="firing"}
          for: 4m
          labels:
            severity: warning
          annotations:
            summary: Every call for {{ $value }} nodes hangs or fails while others succeed, so a zone may be down.
            description: *driver
            runbook_url: docs/troubleshooting.md#a-dead-node

        # Kubernetes asks for no detach from a dead node, so the attacher sees nothing. These are kube-state-metrics'.
        - alert: CSIAttacherNodeDown
          expr: |
            label_replace(
              count by (cluster, node) (group by (cluster, node, volumeattachment) (kube_volumeattachment_info))
                and on (cluster, node) kube_node_status_condition{condition="Ready", status="true"} == 0,
              "node_name", "$1", "node", "(.*)"
            )
          for: 6m
          labels:
            severity: warning
          annotations:
            summary: Node {{ $labels.node }} is not Ready, and the {{ $value }} volumes that it holds cannot move.
            runbook_url: docs/troubleshooting.md#a-dead-node

        - alert: CSIAttacherNodeFailing
          expr: |
            max by (cluster, namespace, job, node_name) (csi_attacher_node_failing_seconds{others_succeed="true"})
              unless on (cluster, namespace, job) ALERTS{alertname=~"CSIAttacher(DriverErrors|ManyNodesHanging)"}
              unless on (cluster, node_name) ALERTS{alertname="CSIAttacherNodeDown"}
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              Every call for node {{ $labels.node_name }} has hung or failed for {{ $value | humanizeDuration }}, while
              other nodes' succeed.
            description: *driver
            runbook_url: docs/troubleshooting.md#a-dead-node

        # Work that waits out its backoff is not in the queue's depth, and a queue that is merely busy has no old work.
        - alert: CSIAttacherBacklog
          expr: |
            sum by (cluster, namespace, job) (min_over_time(workqueue_depth{name="csi-attacher-va"}[3m])) > 0
              and sum by (cluster, namespace, job) (csi_attacher_pending_operations)
                >= sum by (cluster, namespace, job) (csi_attacher_pending_operations offset 3m)
              and max by (cluster, namespace, job) (csi_attacher_oldest_pending_seconds) > 60
              unless on (cluster, namespace, job) csi_attacher_failing_nodes > 0
              unless on (cluster, namespace, job) ALERTS{
                alertname=~"CSIAttacher(DriverUnreachable|Blind|NoLeader)", severity="critical"
              }
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: At least {{ $value }} volumes wait for a worker, and the backlog is not shrinking.
            description: *driver
            runbook_url: docs/troubleshooting.md#attach-is-stuck

        - alert: CSIAttacherDetachStuck
          expr: |
            max by (cluster, namespace, job) (csi_attacher_oldest_pending_seconds{operation="detach"}) > 360
              unless on (cluster, namespace, job) (
                ALERTS{alertname=~"CSIAttacher(DriverUnreachable|Blind|NoLeader)", severity="critical"}
                or ALERTS{alertname=~"CSIAttacher(DriverErrors|ManyNodesHanging|Backlog)", alertstate="firing"}
                or csi_attacher_oldest_pending_info{operation="detach"}
                  and on (cluster, node_name) ALERTS{alertname=~"CSIAttacherNode(Down|Failing)"}
              )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ with printf `csi_attacher_oldest_pending_info{cluster="%s", namespace="%s", job="%s", operation="detach"}`
              $labels.cluster $labels.namespace $labels.job | query -}}
              Volume {{ first . | label "volume" }} on node {{ first . | label "node_name" }}
              {{- else }}A volume{{ end }} has waited {{ $value | humanizeDuration }} to be detached, and may be needed elsewhere.
            description: *driver
            runbook_url: docs/troubleshooting.md#detach-is-stuck

        - alert: CSIAttacherAttachStuck
          expr: |
            max by (cluster, namespace, job) (csi_attacher_oldest_pending_seconds{operation="attach"}) > 360
              unless on (cluster, namespace, job) (
                ALERTS{alertname=~"CSIAttacher(DriverUnreachable|Blind|NoLeader)", severity="critical"}
                or ALERTS{alertname=~"CSIAttacher(DriverErrors|ManyNodesHanging|Backlog)", alertstate="firing"}
                or csi_attacher_oldest_pending_info{operation="attach"}
                  and on (cluster, node_name) ALERTS{alertname=~"CSIAttacherNode(Down|Failing)"}
              )
              unless on (cluster, namespace, job) (
                ALERTS{alertname="CSIAttacherDetachStuck"} and on (cluster, namespace, job) (
                  count by (cluster, namespace, job, volume) (csi_attacher_oldest_pending_info) > 1
                  or count by (cluster, namespace, job, node_name) (csi_attacher_oldest_pending_info) > 1
                )
              )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ with printf `csi_attacher_oldest_pending_info{cluster="%s", namespace="%s", job="%s", operation="attach"}`
              $labels.cluster $labels.namespace $labels.job | query -}}
              Volume {{ first . | label "volume" }} on node {{ first . | label "node_name" }}
              {{- else }}A volume{{ end }} has waited {{ $value | humanizeDuration }} to be attached, and its pod cannot start.
            description: *driver
            runbook_url: docs/troubleshooting.md#attach-is-stuck

        - alert: CSIAttacherMultiAttached
          expr: max by (cluster, namespace, job) (csi_attacher_multi_attached_volumes) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "Single-node volumes that are attached to two nodes, where both may write: {{ $value }}."
            description: *driver
            runbook_url: docs/troubleshooting.md#multi-attach-error

        # The window bridges a change of leader.
        - alert: CSIAttacherOrphans
          expr: max by (cluster, namespace, job, kind) (max_over_time(csi_attacher_orphans[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Disks that may be published to a node with no attachment: {{ $value }} of kind {{ $labels.kind }}."
            description: *driver
            runbook_url: docs/troubleshooting.md#an-orphan
