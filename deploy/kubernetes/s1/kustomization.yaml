apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../server, service.yaml]
images:
  # Put here where you pushed the image.
  - { name: modelkin, newName: registry.example.org/modelkin, newTag: 0.1.0 }
