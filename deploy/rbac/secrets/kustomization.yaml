# Needed when a PersistentVolume has a controllerPublishSecretRef.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # This changes nothing. It fails the build where the role is absent, which a patch with a `target` does not.
  # So the build must have exactly one ClusterRole `csi-attacher`, with or without a `namePrefix`.
  # For a driver's own manifests, see docs/installing.md.
  - patch: "{ apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: { name: csi-attacher } }"
  - target:
      kind: ClusterRole
      name: csi-attacher
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [secrets]
          verbs: [get]
