# Scrapes the pods of ../../sidecar. For a driver's own pods, patch the selector and the port's name.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: csi-attacher
spec:
  # All targets share one `job`, so the alerts tell drivers apart by namespace. Two in one namespace need a monitor each.
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
  podMetricsEndpoints:
    - port: attacher-http
