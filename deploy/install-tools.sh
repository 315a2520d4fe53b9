#!/bin/sh
# Put the programs with which the tests check deploy/ into a folder. They are unpacked, not installed,
# since Debian's packages would start a Prometheus and an nginx.
set -eu

mkdir -p "$1"
cd "$1"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

unpack() { # PACKAGE PROGRAM
    (cd "$scratch" && apt-get download -qq "$1" && dpkg-deb --extract "$1"_*.deb .)
    cp "$scratch/$2" .
}

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so put promtool and nginx into $1" >&2
elif [ ! -x promtool ] || [ ! -x nginx ]; then
    sudo=
    [ "$(id -u)" -eq 0 ] || sudo=sudo
    $sudo apt-get update -qq
    # Debian 12 has promtool in the package of Prometheus itself.
    if apt-cache show promtool 2>/dev/null | grep -q '^Version'; then package=promtool; else package=prometheus; fi
    unpack $package usr/bin/promtool
    unpack nginx usr/sbin/nginx
fi

# Debian 12 has only the retired Compose 1. Without Docker's own or conda-forge's, the tests that need it are skipped.
if [ ! -x docker-compose ]; then
    if docker compose version >/dev/null 2>&1; then
        printf '#!/bin/sh\nexec docker compose "$@"\n' >docker-compose
        chmod +x docker-compose
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$scratch/compose" --channel conda-forge docker-compose
        cp "$(find "$scratch/compose" -name docker-compose | head -n 1)" .
    fi
fi
