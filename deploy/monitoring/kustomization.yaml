# The alerts and the dashboard as ConfigMaps. Set `namespace` to that of Prometheus and Grafana in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: csi-attacher-alerts
    files: [csi-attacher.yaml=alerts.yaml]
  - name: csi-attacher-dashboard
    files: [csi-attacher.json=dashboard.json]
    options:
      labels:
        # What the dashboard loader of Grafana's Helm chart looks for.
        grafana_dashboard: "1"
