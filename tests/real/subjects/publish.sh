# shellcheck shell=bash
# Pushing to, mounting in, sharing layers through and deleting from real registries. crane is the judge.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# The registries alone, in a box of their own: nothing here needs Docker or Debian.
make_registries() {
  box_down publish
  box_up publish
  "$RIG/registry-up.sh" publish
}

inside() {
  in_box publish SSL_CERT_FILE="$STATE/publish/registry/ca.crt" "$@"
}

# start REGISTRY: a cache, a login and a path of the check's own, with a small base at $AT/base.
start() {
  need registries
  export MXB_CACHE_DIR=$PWD/cache DOCKER_CONFIG=$PWD/docker
  AT=$1/check-$BASHPID
  inside crane auth login "$1" -u "$REGISTRY_USER" -p "$REGISTRY_PASSWORD"
  mkdir code
  echo one >code/main.py
  head -c 3M /dev/urandom >ballast
  tar -cf base.tar ballast
  inside crane append --oci-empty-base -f base.tar -t "$AT/base:latest"
  cat >maxtext.toml <<TOML
[source.code]
path = "code"
[image.small]
base = "$AT/base"
copy = [{ source = "code", to = "/app" }]
push = ["$AT/app"]
TOML
}

# published NAME: applies, and has crane check every byte of NAME.
published() {
  inside "$MXB" apply --json >applied
  same "$(image_digest applied)" "$(inside crane digest "$1")"
  inside crane validate --remote "$1"
}

# uploaded_less_than BYTES: in the last apply.
uploaded_less_than() {
  holds applied ".nodes[] | select(.id == \"image.small\") | .outputs.uploaded < $1"
}

pushes_mounts_and_destroys() {
  local layer digest
  start "$1"
  published "$AT/app:latest"
  uploaded_less_than 10000
  layer=$(inside crane manifest "$AT/base" | jq -er '.layers[0].digest')
  [ ! -e "cache/v1/blobs/${layer#*:}" ] || fail "the base's layer was downloaded"
  digest=$(image_digest applied)
  same "$digest" "$(inside crane digest "$AT/app:mxb-${digest:7:32}")"
  inside "$MXB" plan --exit-code

  inside crane delete "$AT/app@$digest"
  inside "$MXB" plan | grep -F 'app:latest is missing'
  published "$AT/app:latest"
  inside crane copy "$AT/base" "$AT/app:latest"
  inside "$MXB" plan | grep -E 'app:latest .* -> '
  published "$AT/app:latest"

  inside "$MXB" destroy --yes
  same none "$(inside crane ls "$AT/app" | grep . || echo none)"
  refuses MANIFEST_UNKNOWN inside crane manifest "$AT/app@$digest"
}

# The wheels are locked outside the box. Inside, the second machine could download none.
shares_layers() {
  local digest
  start "$1"
  cat >maxtext.toml <<TOML
[project]
cache = "$AT/cache"
[wheels.small]
python = "3.12"
requirements = ["six==1.17.0"]
[image.small]
wheels = "small"
push = ["$AT/app"]
TOML
  MXB_CACHE_DIR=$WORK/cache "$MXB" fetch
  MXB_CACHE_DIR=$WORK/cache published "$AT/app:latest"
  digest=$(image_digest applied)
  sed -i 's|/app"|/second"|' maxtext.toml
  published "$AT/second:latest"
  same "$digest" "$(image_digest applied)"
  uploaded_less_than 10000
  inside "$MXB" export --oci layout
  same "$digest" "$(layout_digest layout)"
}

a_push_to_another_registry_needs_its_login() {
  start "$PLAIN_REGISTRY"
  sed -i "s|^push = .*|push = [\"$TLS_REGISTRY/${AT#*/}/app\"]|" maxtext.toml
  refuses "docker login $TLS_REGISTRY" inside "$MXB" apply
  inside crane auth login "$TLS_REGISTRY" -u "$REGISTRY_USER" -p "$REGISTRY_PASSWORD"
  published "$TLS_REGISTRY/${AT#*/}/app:latest"
}

for registry in "$PLAIN_REGISTRY" "$BASIC_REGISTRY" "$TLS_REGISTRY"; do
  check pushes_mounts_and_destroys "$registry"
done
check shares_layers "$TLS_REGISTRY"
check a_push_to_another_registry_needs_its_login
