#!/bin/bash
# Starts the box "docker", with a Docker engine and the three registries.
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

folder=$STATE/docker
box_up docker
cd "$folder"
serve docker dockerd /usr/sbin/dockerd -H "$DOCKER_HOST" --data-root "$folder/data" --pidfile "$folder/dockerd.pid" \
  --iptables=false --bridge=none --ip-forward=false --ip-masq=false
"$RIG/registry-up.sh" docker

engine=(curl -fs --unix-socket "$folder/docker.sock")
wait_for 60 "${engine[@]}" http://localhost/_ping || { cat dockerd.log >&2; exit 1; }
"${engine[@]}" http://localhost/version | jq -er .ApiVersion >api-version
