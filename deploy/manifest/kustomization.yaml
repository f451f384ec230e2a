# Set the image in an overlay, with `images: [{name: localhost/portdrift, newName: ..., newTag: ...}]`.
# Leave the namespace and names alone: the admission policy and the controller's flags hold them as text.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - portdrift.yaml
