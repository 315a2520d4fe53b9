apiVersion: apps/v1
kind: Deployment
metadata:
  name: sctnode-worker
spec:
  replicas: 1 # one for each GPU
  strategy: { type: Recreate } # there may be no GPU to spare, and the destinations may have changed
  selector:
    matchLabels: { app: sctnode, role: worker }
  template:
    metadata:
      labels: { app: sctnode, role: worker }
    spec:
      terminationGracePeriodSeconds: 60
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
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
        - name: worker
          image: sctnode
          args: [worker, --queue, convert]
          env:
            - { name: SCTNODE_DEVICE, value: cuda } # fail, and not fall back on the CPU, if the GPU is missing
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { nvidia.com/gpu: 1 }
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
