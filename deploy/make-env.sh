#!/bin/sh
# Write the .env of docker-compose.yml, with new random passwords.
set -eu
cd "$(dirname "$0")/.."

if [ -e .env ]; then
    echo ".env exists and was left alone: the database keeps the password that it was made with." >&2
    exit 1
fi

secret() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

umask 077
cat >.env <<END
POSTGRES_PASSWORD=$(secret)
REDIS_PASSWORD=$(secret)
SCTNODE_API_TOKEN=$(secret)
# The host's addresses on which the ports are published. Linacs need DICOM_ADDRESS on the clinic's network.
DICOM_ADDRESS=127.0.0.1
WEB_ADDRESS=127.0.0.1
END
echo "Wrote .env"
