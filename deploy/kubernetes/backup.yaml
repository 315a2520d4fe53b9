apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sctnode-backups
spec:
  accessModes: [ReadWriteOnce] # give it a storageClassName on other hardware than the data's
  resources:
    requests:
      storage: 3Ti
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sctnode-backup
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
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
            - { name: backups, persistentVolumeClaim: { claimName: sctnode-backups } }
          containers:
            - name: backup
              image: sctnode
              args: [backup, /var/backups/sctnode, --keep, "14"]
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
                - { name: backups, mountPath: /var/backups/sctnode }
