# One daemon on each GPU node. Set the image, the pool and the wallet, then:
#   kubectl create secret generic hashloom --from-file=password=FILE    (if the pool needs one)
#   kubectl apply -f deploy/daemonset.yaml
#
# As it stands, it suits a cluster with NVIDIA's GPU Operator. Otherwise:
#   k3s  Install NVIDIA's container runtime on each node, restart k3s, and deploy NVIDIA's device
#        plugin. Uncomment runtimeClassName, or the pod gets no driver. Label the nodes:
#          kubectl label node NODE nvidia.com/gpu.present=true
#   GKE  Its nodes have another label: see nodeSelector. It mounts the driver in
#        /usr/local/nvidia/lib64, which has to be in LD_LIBRARY_PATH; the Containerfile sets that.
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
  # A pod is ready before its first share is judged. This gives a wrong algorithm time to show in
  # /healthz, which halts an update at its first node.
  minReadySeconds: 180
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
      # runtimeClassName: nvidia # for k3s
      nodeSelector:
        nvidia.com/gpu.present: "true" # set by NVIDIA's GPU Operator
        # cloud.google.com/gke-accelerator: nvidia-l4 # for GKE, in its place, with your type of card
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: hashloom
          image: registry.example/hashloom:0.2.0 # built from deploy/Containerfile
          args:
            - run
            - --config=/etc/hashloom/config.toml
            - --devices=gpu
            - --exit-on-fatal-fault
            - --user=wallet
            - --worker={hostname}
          env:
            # The node's name, and not the pod's. It is cut at its first dot.
            - name: HASHLOOM_HOSTNAME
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
          # Not /healthz: that fails while the pool is down or refuses the shares. No restart mends
          # either, and one would wipe the events that say why.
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
            - { name: state, mountPath: /var/lib/hashloom }
            - { name: cache, mountPath: /var/cache/hashloom }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: hashloom }
        # Saved blocks, and what tuning finds. An emptyDir outlives a restart, but not the pod. For
        # solo mining, or to tune only once, use a hostPath that user 65532 owns.
        - name: state
          emptyDir: {}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
