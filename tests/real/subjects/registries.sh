# shellcheck shell=bash
# A base behind a login, and behind TLS. Each check has its own cache and logins.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# project_on REGISTRY
project_on() {
  need servers
  export MXB_CACHE_DIR=$PWD/cache DOCKER_CONFIG=$PWD/docker
  printf '[image.small]\nbase = "%s/debian:base"\nenv = { GREETING = "hello" }\n' "$1" >maxtext.toml
}

# log_in REGISTRY
log_in() {
  rig_docker login "$1" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
}

# The layout holds the base's own layer, and the project holds no password.
exported_the_base() {
  local layer
  layer=$(boxed crane manifest "$PLAIN_REGISTRY/debian:base" | jq -er '.layers[].digest')
  same "$layer" "$(layout_layers layout)"
  same "$layer" "sha256:$(sha256sum <"$(layout_blob layout "$layer")" | cut -d' ' -f1)"
  same none "$(grep -rlF -e "$REGISTRY_PASSWORD" -e "$(jq -er '.auths[].auth' docker/config.json)" \
    --exclude-dir=docker . || echo none)"
}

a_private_base_needs_docker_login() {
  project_on "$BASIC_REGISTRY"
  refuses "docker login $BASIC_REGISTRY" boxed "$MXB" lock
  log_in "$BASIC_REGISTRY"
  boxed "$MXB" export --oci layout
  exported_the_base
}

a_private_authority_must_be_trusted() {
  project_on "$TLS_REGISTRY"
  log_in "$TLS_REGISTRY"
  refuses SSL_CERT_FILE boxed "$MXB" lock
  boxed SSL_CERT_FILE="$REGISTRY_CA" "$MXB" export --oci layout
  exported_the_base
}

a_lock_applies_through_another_registry() {
  project_on "$PLAIN_REGISTRY"
  boxed "$MXB" export --oci first
  project_on "$BASIC_REGISTRY"
  log_in "$BASIC_REGISTRY"
  boxed MXB_CACHE_DIR=other-cache "$MXB" export --locked --oci layout
  exported_the_base
  same "$(layout_digest first)" "$(layout_digest layout)"
}

check a_private_base_needs_docker_login
check a_private_authority_must_be_trusted
check a_lock_applies_through_another_registry
