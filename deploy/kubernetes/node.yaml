apiVersion: apps/v1
kind: Deployment
metadata:
  name: sctnode
spec:
  replicas: 1
  strategy: { type: Recreate } # a pod with new destinations does not start beside an old one
  selector:
    matchLabels: { app: sctnode, role: node }
  template:
    metadata:
      labels: { app: sctnode, role: node }
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be SCTNODE_ variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: config, configMap: { name: sctnode } }
        - { name: secrets, secret: { secretName: sctnode, defaultMode: 0440 } }
        - { name: data, persistentVolumeClaim: { claimName: sctnode-data } }
        - { name: scratch, emptyDir: {} }
      containers:
        - name: node
          image: sctnode
          args: [serve, --role, listener, --role, scheduler, --role, web, --role, send, --role, dose]
          ports:
            - { name: dicom, containerPort: 11112 }
            - { name: dicom-tls, containerPort: 2762 }
            - { name: web, containerPort: 8080 }
          resources:
            requests: { cpu: "2", memory: 4Gi }
          startupProbe:
            httpGet: { path: /healthz, port: web }
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /healthz, port: web }
            timeoutSeconds: 5
          # Not /healthz: a restart would not bring the database back, and would silence the alert about it.
          livenessProbe:
            tcpSocket: { port: web }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sctnode }
            - { name: secrets, mountPath: /run/secrets/sctnode }
            - { name: data, mountPath: /var/lib/sctnode }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /home/sctnode, subPath: home }
---
apiVersion: v1
kind: Service
metadata:
  name: sctnode-dicom
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # keeps the sender's address, to which a source is tied
  loadBalancerSourceRanges: [192.0.2.0/24] # the clinic's network
  selector: { app: sctnode, role: node }
  ports:
    - { name: dicom, port: 11112, targetPort: dicom }
    - { name: dicom-tls, port: 2762, targetPort: dicom-tls }
---
apiVersion: v1
kind: Service
metadata:
  name: sctnode-web
spec:
  selector: { app: sctnode, role: node }
  ports:
    - { name: web, port: 8080, targetPort: web }
