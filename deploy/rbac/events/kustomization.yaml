# Lets the attacher report failures as Events. The rule is cluster-wide, because a claim's Event goes in its namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: ClusterRole
      name: csi-attacher
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [events]
          verbs: [create, patch]
