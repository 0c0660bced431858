# What S1 and S2 have in common. docs/replicas.md says which two secrets it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: { app.kubernetes.io/name: modelkin }
    includeSelectors: true
resources: [deployment.yaml, disruptions.yaml]
