apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing-worker
spec:
  replicas: 3
  strategy:
    # A new worker is there to take the leases before an old one gives them up.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  selector:
    matchLabels: { app: billing-worker }
  template:
    metadata:
      labels: { app: billing-worker }
    spec:
      serviceAccountName: billing-worker # with the policy iam/worker.json
      # The handoff timeout, and one and a half lease durations.
      terminationGracePeriodSeconds: 35
      containers:
        - name: worker
          image: billing:1 # your program, on top of Leasehold's image
          args: [run, --shards, "64", --, /usr/local/bin/work]
          env:
            - { name: AWS_REGION, value: us-east-1 }
            - { name: LEASEHOLD_STORE, value: "dynamodb:leasehold" }
            - { name: LEASEHOLD_APP, value: billing }
            - { name: LEASEHOLD_LEASE_DURATION, value: 10s }
            - { name: LEASEHOLD_HANDOFF_TIMEOUT, value: 20s }
            - name: LEASEHOLD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing-console
spec:
  selector:
    matchLabels: { app: billing-console }
  template:
    metadata:
      labels: { app: billing-console }
    spec:
      serviceAccountName: billing-console # with iam/operator.json, or iam/viewer.json
      containers:
        - name: console
          image: leasehold:0.2.0
          args: [serve, --listen, "0.0.0.0:8080"]
          env:
            - { name: AWS_REGION, value: us-east-1 }
            - { name: LEASEHOLD_STORE, value: "dynamodb:leasehold" }
            - { name: LEASEHOLD_APP, value: billing }
            - name: LEASEHOLD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: billing-console, key: admin-token }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 30
            timeoutSeconds: 10
