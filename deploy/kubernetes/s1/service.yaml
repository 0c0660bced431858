apiVersion: v1
kind: Service
metadata:
  name: modelkin
spec:
  # It must pass TCP through. The replicas end TLS themselves, with pinned keys.
  type: LoadBalancer
  selector: { app.kubernetes.io/name: modelkin }
  ports:
    - { name: tls, port: 7441, targetPort: tls }
