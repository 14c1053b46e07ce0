# The hostpath example without its attacher, for one that runs outside the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../hostpath
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: hostpath-csi-controller
        namespace: csi-hostpath
      spec:
        template:
          spec:
            containers:
              - name: csi-attacher
                $patch: delete
