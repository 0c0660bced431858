apiVersion: v1
kind: Service
metadata:
  name: modelkin
spec:
  # It must pass TCP through. The replicas end TLS themselves, with pinned keys.
  type: LoadBalancer
  # Put here the address that S1's replicas connect from.
  loadBalancerSourceRanges: [192.0.2.1/32]
  selector: { app.kubernetes.io/name: modelkin }
  ports:
    - { name: tls, port: 7442, targetPort: tls }
