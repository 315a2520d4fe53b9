# The Secret `sctnode`, with database_url and broker_url, is made by hand. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sctnode
data:
  sctnode.toml: |
    # A folder inside the volume, so that the node owns it and can keep it private.
    data_dir = "/var/lib/sctnode/data"
    database_url_file = "/run/secrets/sctnode/database_url"
    broker_url_file = "/run/secrets/sctnode/broker_url"
    log_format = "json"
    # time_zone = "Europe/Berlin"  # that of the scanners; a container's own is UTC

    [dicom]
    host = "0.0.0.0"

    [web]
    host = "0.0.0.0"
    # trusted_proxies = ["192.0.2.0/24"]  # the addresses of the ingress controller, which must do TLS

    [[sources]]
    ae_title = "LINAC1"
    host = "192.0.2.10"  # or tls = true, where the load balancer hides the callers' addresses

    [[destinations]]
    name = "tps"
    ae_title = "TPS"
    host = "tps.invalid"
    port = 104
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sctnode-data
spec:
  accessModes: [ReadWriteMany] # the node and each worker mount it
  resources:
    requests:
      storage: 2Ti
