apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello-world
spec:
  replicas: 3
  # The keys exist only in running enclaves, so an old pod goes only once a new one has them.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: hello-world
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hello-world
    spec:
      nodeSelector:
        aws-nitro-enclaves-k8s-dp: enabled
      # One pod on a node: a lost node takes one copy of the keys, and the CID is free.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: hello-world
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hello-world
      # An enclave asks for whole names, which need no walk through the search list.
      dnsConfig:
        options:
          - name: ndots
            value: "1"
      automountServiceAccountToken: false
      # More than --drain-delay, --drain-timeout and 15 s together.
      terminationGracePeriodSeconds: 120
      containers:
        - name: enclave
          image: hello-world-pod
          # For `vestibule-proxy run`. Never add --create-keys: any restart that found no peer
          # would start a new lineage.
          args:
            - --admin=0.0.0.0:9100
            - --log-format=json
            - --cpu-count=2
            - --memory=$(ENCLAVE_MEMORY_MIB)
            - --exit-with-program
            - --drain-delay=60s
            - --drain-timeout=30s
          env:
            - name: ENCLAVE_MEMORY_MIB
              valueFrom:
                resourceFieldRef:
                  resource: limits.hugepages-2Mi
                  divisor: 1Mi
          ports:
            - name: https
              containerPort: 8443
            - name: sync
              containerPort: 9443
            - name: admin
              containerPort: 9100
          # Only readiness may ask /readyz, which fails for as long as a pod waits for the keys.
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
          startupProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 2
            failureThreshold: 90
          # Slow to fail, since a restart destroys a copy of the keys, and overload hits all pods at once.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests:
              cpu: "1"
            limits:
              aws.ec2.nitro/nitro_enclaves: "1"
              # The enclave's memory.
              hugepages-2Mi: 512Mi
              # The proxy's, which may buffer 2 GiB for slow clients.
              memory: 3Gi
          securityContext:
            # Root owns /dev/nitro_enclaves, so it needs no capability to open it.
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            # Container runtimes' default profiles refuse AF_VSOCK.
            seccompProfile:
              type: Unconfined
          volumeMounts:
            - name: hugepages
              mountPath: /dev/hugepages
            - name: nitro-cli-sockets
              mountPath: /run/nitro_enclaves
            - name: nitro-cli-logs
              mountPath: /var/log/nitro_enclaves
      volumes:
        - name: hugepages
          emptyDir:
            medium: HugePages
        - name: nitro-cli-sockets
          emptyDir: {}
        - name: nitro-cli-logs
          emptyDir: {}
