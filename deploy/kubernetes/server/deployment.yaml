apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelkin
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    spec:
      automountServiceAccountToken: false
      # A service called modelkin-server would otherwise set variables that read as settings.
      enableServiceLinks: false
      # Longer than the pause below and drain_seconds together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: modelkin }
      volumes:
        - name: packed
          secret: { secretName: modelkin-home }
        # The keys never reach a node's disk.
        - name: home
          emptyDir: { medium: Memory, sizeLimit: 16Mi }
      initContainers:
        # A server refuses keys that others can read, and a secret's files belong to root.
        - name: unpack
          image: modelkin
          command: [tar, -xf, /packed/home.tar, -C, /var/lib/modelkin]
          volumeMounts:
            - { name: packed, mountPath: /packed, readOnly: true }
            - { name: home, mountPath: /var/lib/modelkin }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: server
          image: modelkin
          command: [modelkin, server, run]
          env:
            - { name: MODELKIN_HOME, value: /var/lib/modelkin/.modelkin }
            - { name: MODELKIN_SERVER_LISTEN, value: "0.0.0.0:7440" }
            - { name: MODELKIN_SERVER_ADMIN_LISTEN, value: "0.0.0.0:7450" }
          envFrom:
            - secretRef: { name: modelkin-storage }
          ports:
            - { name: tls, containerPort: 7440 }
            - { name: admin, containerPort: 7450 }
          # There is no liveness probe, since health also turns off for the drain.
          readinessProbe:
            grpc: { port: 7450 }
            periodSeconds: 2
          lifecycle:
            # The load balancer needs a moment to stop sending connections here.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: home, mountPath: /var/lib/modelkin }
          securityContext: *confined
