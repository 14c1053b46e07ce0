# Roles for people who use `kubectl attachments`. Bind view or edit with a ClusterRoleBinding.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - roles.yaml
