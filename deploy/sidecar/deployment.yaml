apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: csi-controller
    spec:
      serviceAccountName: csi-attacher
      nodeSelector:
        kubernetes.io/os: linux
      # One user for the whole pod, so that the attacher may open the socket that the driver creates.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
      containers:
        - name: csi-attacher
          image: csi-attacher:dev
          args:
            - --csi-address=/csi/csi.sock
            - --http-endpoint=:8080
            # One replica is two during a rollout, or when its node is cut off.
            - --leader-election
          ports:
            - name: attacher-http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz/leader-election
              port: attacher-http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: attacher-http
            timeoutSeconds: 5
          # Enough for 8,000 volumes; see docs/performance.md.
          # No limits: memory grows with the number of volumes, and a throttled leader may miss a renewal.
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: socket
              mountPath: /csi
              readOnly: true
      volumes:
        - name: socket
          emptyDir: {}
