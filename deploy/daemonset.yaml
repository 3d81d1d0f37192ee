# One daemon on each GPU node. Set the image, the pool and the wallet, then:
#   kubectl create secret generic hashloom --from-file=password=FILE    (if the pool needs one)
#   kubectl apply -f deploy/daemonset.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: hashloom
data:
  config.toml: |
    algorithm = "bsl"

    [[pool]]
    url = "stratum+tcp://pool.example:3333"

    [temperature]
    pause_at = 85

    [api]
    listen = "0.0.0.0:4067"

    [log]
    format = "json"
    status_interval = 60
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hashloom
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hashloom
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hashloom
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "4067"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      nodeSelector:
        nvidia.com/gpu.present: "true" # set by NVIDIA's GPU Operator
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: hashloom
          image: registry.example/hashloom:0.1.0 # built from deploy/Containerfile
          args:
            - run
            - --config=/etc/hashloom/config.toml
            - --devices=gpu
            - --exit-on-fatal-fault
            - --user=wallet.$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: HASHLOOM_PASSWORD
              valueFrom:
                secretKeyRef: { name: hashloom, key: password, optional: true }
          ports:
            - { name: api, containerPort: 4067 }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits:
              nvidia.com/gpu: 1 # the cards on each node
          startupProbe:
            httpGet: { path: /metrics, port: api }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 10
          # Not /healthz: that fails while the pool is down, which no restart mends.
          livenessProbe:
            httpGet: { path: /metrics, port: api }
            periodSeconds: 20
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/hashloom, readOnly: true }
            - { name: cache, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: hashloom }
        - name: cache
          emptyDir: {}
