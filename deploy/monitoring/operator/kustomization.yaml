# The alerts and the scraping, for the Prometheus Operator. Apply it once for the cluster. In an overlay, set
# `namespace` and `labels` to what your Prometheus selects.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod-monitor.yaml
  - prometheus-rule.yaml
