# A stateful service on PostgreSQL, behind the router. It needs the Secret `rooms-postgres`, with
# the keys `worker-password`, `viewer-password` and `root.pem`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rooms-worker
spec:
  replicas: 3
  strategy:
    # A new worker is there to warm up before an old one gives up its leases.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  selector:
    matchLabels: { app: rooms-worker }
  template:
    metadata:
      labels: { app: rooms-worker }
    spec:
      # The prepare timeout, the handoff timeout, and one and a half lease durations.
      terminationGracePeriodSeconds: 65
      # With no token, the sidecar serves only its own user.
      securityContext: { runAsUser: 10001 }
      initContainers:
        - name: sidecar
          image: leasehold:0.2.0
          # So it runs beside your container, and is stopped after it.
          restartPolicy: Always
          args: [sidecar, --shards, "64"]
          env:
            - { name: LEASEHOLD_STORE, value: "postgres://worker@postgres:5432/rooms" }
            - { name: LEASEHOLD_APP, value: rooms }
            - { name: LEASEHOLD_LEASE_DURATION, value: 10s }
            - { name: LEASEHOLD_HANDOFF_TIMEOUT, value: 20s }
            - { name: LEASEHOLD_PREPARE_TIMEOUT, value: 30s }
            - name: LEASEHOLD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: PGSSLMODE, value: verify-full }
            - { name: PGSSLROOTCERT, value: /etc/postgres/root.pem }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: rooms-postgres, key: worker-password }
          volumeMounts:
            - { name: postgres-root, mountPath: /etc/postgres, readOnly: true }
      containers:
        - name: rooms
          image: rooms:1 # your program, which gives the sidecar POD_IP:8080 as its address
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: http, containerPort: 8080 }
      volumes:
        - name: postgres-root
          secret:
            secretName: rooms-postgres
            items: [{ key: root.pem, path: root.pem }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rooms-router
spec:
  replicas: 2
  selector:
    matchLabels: { app: rooms-router }
  template:
    metadata:
      labels: { app: rooms-router }
    spec:
      # Longer than its pause and its stop timeout together.
      terminationGracePeriodSeconds: 35
      containers:
        - name: router
          image: leasehold:0.2.0
          args: [route, --listen, "0.0.0.0:8000", --status-listen, "0.0.0.0:8001", --key, "path:1", --shards, "64"]
          env:
            # A router only reads.
            - { name: LEASEHOLD_STORE, value: "postgres://viewer@postgres:5432/rooms" }
            - { name: LEASEHOLD_APP, value: rooms }
            - { name: LEASEHOLD_ROUTE_STOP_TIMEOUT, value: 25s }
            - { name: PGSSLMODE, value: verify-full }
            - { name: PGSSLROOTCERT, value: /etc/postgres/root.pem }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: rooms-postgres, key: viewer-password }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: status, containerPort: 8001 }
          livenessProbe:
            httpGet: { path: /healthz, port: status }
          readinessProbe:
            httpGet: { path: /readyz, port: status }
            periodSeconds: 2
          lifecycle:
            # After SIGTERM it accepts no connection, so the Service must drop it first.
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: postgres-root, mountPath: /etc/postgres, readOnly: true }
      volumes:
        - name: postgres-root
          secret:
            secretName: rooms-postgres
            items: [{ key: root.pem, path: root.pem }]
---
# Callers use this. Workers need no Service, since the router connects to their pods.
apiVersion: v1
kind: Service
metadata:
  name: rooms
spec:
  selector: { app: rooms-router }
  ports:
    - { name: http, port: 80, targetPort: http }
