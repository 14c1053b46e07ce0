# Lets an overlay's `images` reach the annotation of longhorn.yaml.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/csi-attacher-image
