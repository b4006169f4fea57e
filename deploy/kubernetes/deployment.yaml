apiVersion: apps/v1
kind: Deployment
metadata:
  name: golemd
  labels:
    app.kubernetes.io/name: golemd
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: golemd
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: golemd
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The preStop sleep, drainSeconds, and then 15 s for the last commits and spans.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: golemd
      containers:
        - name: golemd
          image: golemd
          envFrom:
            - secretRef:
                name: golemd
          ports:
            - name: grpc
              containerPort: 50051
            # The kubelet speaks no TLS, and this port never does.
            - name: health
              containerPort: 50052
            - name: metrics
              containerPort: 9464
          startupProbe:
            grpc:
              port: 50052
              service: liveness
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # Fails while the database is away and during the drain.
          readinessProbe:
            grpc:
              port: 50052
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # Patient, since a restart ends the pod's running turns.
          livenessProbe:
            grpc:
              port: 50052
              service: liveness
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The pod leaves the Service first, so that clients which reconnect find another.
            preStop:
              sleep:
                seconds: 5
          # No limit on CPU: throttling would stall every stream at once.
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: assistant
              mountPath: /assistant
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: assistant
          configMap:
            name: golemd
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
