# Replaces the Go attacher's image in a driver's own manifests, and nothing else.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  # Kustomize reads the name as a regular expression. Drivers differ in the registry and in the container's name.
  - name: .*(csi|external)-attacher
    newName: csi-attacher
    newTag: dev
