# Used only with --leader-election, and only in the attacher's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-attacher-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: csi-attacher-leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: csi-attacher-leader-election
subjects:
  - kind: ServiceAccount
    name: csi-attacher
