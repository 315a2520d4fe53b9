# The node on one host. Run deploy/make-env.sh and edit deploy/sctnode.toml first; see docs/deployment.md.
name: sctnode

x-sctnode: &sctnode
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - data:/var/lib/sctnode
    - ./deploy/sctnode.toml:/etc/sctnode/sctnode.toml:ro
    - ./deploy/secrets:/etc/sctnode/secrets:ro
  logging: &logging
    driver: local

x-environment: &environment
  SCTNODE_DATABASE_URL: postgresql+psycopg://sctnode:${POSTGRES_PASSWORD:?run deploy/make-env.sh}@postgres/sctnode
  SCTNODE_BROKER_URL: redis://:${REDIS_PASSWORD:?run deploy/make-env.sh}@redis:6379/0

services:
  node:
    <<: *sctnode
    command: serve --role listener --role scheduler --role web --role send --role dose
    environment:
      <<: *environment
      SCTNODE_API_TOKEN: ${SCTNODE_API_TOKEN:-}
    networks: [clinic, backend]
    ports:
      - ${DICOM_ADDRESS:-127.0.0.1}:11112:11112
      - ${DICOM_ADDRESS:-127.0.0.1}:2762:2762 # in use once [dicom.tls] is set
      - ${WEB_ADDRESS:-127.0.0.1}:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 1m
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  worker:
    <<: *sctnode
    command: worker --queue convert
    environment: *environment
    networks: [backend]
    depends_on:
      node: { condition: service_healthy }

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: sctnode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env.sh}
    networks: [backend]
    volumes:
      - database:/var/lib/postgresql/data
    logging: *logging
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sctnode]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7.2-bookworm
    restart: unless-stopped
    # Nothing is saved: the scheduler repeats any message that is lost.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/make-env.sh}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-env.sh}
    networks: [backend]
    logging: *logging
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

networks:
  clinic:
  backend:
    internal: true

volumes:
  data:
  database:
