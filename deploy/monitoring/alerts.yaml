# `namespace` and `job` together are taken to mean the replicas of one driver's attacher.
groups:
  - name: csi-attacher
    rules:
      - alert: CSIAttacherAttachStuck
        expr: max by (namespace, job) (csi_attacher_oldest_pending_seconds{operation="attach"}) > 600
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A volume has waited {{ $value | humanizeDuration }} to be attached, and its pod cannot start.
          runbook_url: docs/troubleshooting.md#attach-is-stuck

      - alert: CSIAttacherDetachStuck
        expr: max by (namespace, job) (csi_attacher_oldest_pending_seconds{operation="detach"}) > 600
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A volume has waited {{ $value | humanizeDuration }} to be detached, and may be needed elsewhere.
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
          runbook_url: docs/troubleshooting.md#the-driver-returns-errors

      - alert: CSIAttacherDriverUnreachable
        expr: csi_attacher_driver_connected == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The attacher at {{ $labels.instance }} has no connection to its driver.
          runbook_url: docs/troubleshooting.md#the-driver-is-unreachable
