# Generated from ../alerts.yaml by .ci/prometheus-rule. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: csi-attacher
spec:
  # `namespace` and `job` together are taken to mean the replicas of one driver's attacher.
  # Annotations look up the driver and the oldest volume. As labels they would restart an alert whenever they change.
  groups:
    - name: csi-attacher
      rules:
        - alert: CSIAttacherAttachStuck
          expr: max by (namespace, job) (csi_attacher_oldest_pending_seconds{operation="attach"}) > 600
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ with printf `csi_attacher_oldest_pending_info{namespace="%s", job="%s", operation="attach"}`
              $labels.namespace $labels.job | query -}}
              Volume {{ first . | label "volume" }} on node {{ first . | label "node_name" }}
              {{- else }}A volume{{ end }} has waited {{ $value | humanizeDuration }} to be attached, and its pod cannot start.
            description: &driver >-
              {{ with printf `last_over_time(csi_attacher_driver_info{namespace="%s", job="%s"}[6h])`
              $labels.namespace $labels.job | query -}}
              The driver is {{ first . | label "driver_name" }}.
              {{- else }}The driver has not told its name.{{ end }}
            runbook_url: docs/troubleshooting.md#attach-is-stuck

        - alert: CSIAttacherDetachStuck
          expr: max by (namespace, job) (csi_attacher_oldest_pending_seconds{operation="detach"}) > 600
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ with printf `csi_attacher_oldest_pending_info{namespace="%s", job="%s", operation="detach"}`
              $labels.namespace $labels.job | query -}}
              Volume {{ first . | label "volume" }} on node {{ first . | label "node_name" }}
              {{- else }}A volume{{ end }} has waited {{ $value | humanizeDuration }} to be detached, and may be needed elsewhere.
            description: *driver
            runbook_url: docs/troubleshooting.md#detach-is-stuck

        # Other controllers serve this metric too, so the attachers are picked out by their queue.
        - alert: CSIAttacherNoLeader
          expr: |
            max by (namespace, job) (
              leader_election_master_status and on (namespace, job, instance) workqueue_depth{name="csi-attacher-va"}
            ) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica holds the Lease, so nothing is attached or detached.
            description: *driver
            runbook_url: docs/troubleshooting.md#no-leader

        # Without a replica the other alerts have no data. The Go attacher has this queue too, so a swap is no absence.
        - alert: CSIAttacherAbsent
          expr: |
            group by (namespace, job) (last_over_time(workqueue_depth{name="csi-attacher-va"}[6h]))
              unless group by (namespace, job) (workqueue_depth{name="csi-attacher-va"})
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica of the attacher can be scraped any more.
            description: *driver
            runbook_url: docs/troubleshooting.md#no-leader

        # The window outlasts the longest default backoff, and `for` outlasts the window, so one bad moment is not enough.
        - alert: CSIAttacherDriverErrors
          expr: |
            sum by (namespace, job, driver_name, method_name) (rate(csi_sidecar_operations_seconds_count{
              method_name=~"/csi.v1.Controller/Controller(Publish|Unpublish)Volume", grpc_status_code!="OK"
            }[10m]))
              / sum by (namespace, job, driver_name, method_name) (rate(csi_sidecar_operations_seconds_count[10m]))
              > 0.25
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.driver_name }} fails {{ $value | humanizePercentage }} of {{ $labels.method_name }} calls."
            description: *driver
            runbook_url: docs/troubleshooting.md#the-driver-returns-errors

        - alert: CSIAttacherDriverUnreachable
          expr: csi_attacher_driver_connected == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The attacher at {{ $labels.instance }} has no connection to its driver.
            description: *driver
            runbook_url: docs/troubleshooting.md#the-driver-is-unreachable

        - alert: CSIAttacherBlind
          expr: csi_attacher_blind == 1
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: The attacher at {{ $labels.instance }} cannot list or watch {{ $labels.resource }}.
            description: *driver
            runbook_url: docs/monitoring.md#a-replica-is-blind

        - alert: CSIAttacherNodeFailing
          expr: max by (namespace, job, node_name) (csi_attacher_node_failing_seconds) > 300
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: Every call for node {{ $labels.node_name }} has hung or failed for {{ $value | humanizeDuration }}.
            description: *driver
            runbook_url: docs/troubleshooting.md#a-dead-node

        # The alert above names at most five nodes.
        - alert: CSIAttacherManyNodesHanging
          expr: max by (namespace, job) (csi_attacher_suspect_nodes) > 5
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Calls time out for {{ $value }} nodes, so a zone or the back end may be down.
            description: *driver
            runbook_url: docs/troubleshooting.md#a-dead-node

        # The window bridges a change of leader, after which it takes two listings to find an orphan again.
        - alert: CSIAttacherOrphans
          expr: max by (namespace, job, kind) (max_over_time(csi_attacher_orphans[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Disks that may be published to a node with no attachment: {{ $value }} of kind {{ $labels.kind }}."
            description: *driver
            runbook_url: docs/troubleshooting.md#an-orphan
