# Replaces the Go attacher's image in a driver's own manifests, and nothing else.
# Kustomize cannot fail when no image matches, so pipe the result through ./check.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  # Kustomize reads the name as a regular expression, and adds the tag and the digest to it.
  # Drivers differ in the registry and in the container's name, and vendors add the base image or the architecture.
  - name: .*(csi|external)[-_]attacher(-(rhel|ubi)[0-9]*|-fips|-linux|-amd64|-arm64)*
    newName: csi-attacher
    newTag: dev
patches:
  - path: longhorn.yaml
    target:
      kind: Deployment
      name: longhorn-driver-deployer
configurations:
  - image-fields.yaml
