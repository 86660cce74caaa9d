#!/bin/bash
# registry-up.sh BOX: starts three registries: a plain one, one with a login, and one with a login and TLS.
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

box=$1 folder=$STATE/$1/registry
mkdir -p "$folder"
cd "$folder"

htpasswd -Bbn "$REGISTRY_USER" "$REGISTRY_PASSWORD" >logins
certify=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
"${certify[@]}" -subj /CN=registry-ca -keyout ca.key -out ca.crt
"${certify[@]}" -subj /CN=registry -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
  -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:${TLS_REGISTRY%:*},DNS:localhost"

# start NAME ADDRESS [AUTH [TLS]]
start() {
  cat >"$1.yml" <<YAML
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: $folder/$1}, delete: {enabled: true}}
http: {addr: ":${2#*:}", secret: rig${4:+, $4}}
${3:-}
YAML
  serve "$box" "registry-$1" docker-registry serve "$folder/$1.yml"
}
auth="auth: {htpasswd: {realm: rig, path: $folder/logins}}"
start plain "$PLAIN_REGISTRY"
start basic "$BASIC_REGISTRY" "$auth"
start tls "$TLS_REGISTRY" "$auth" "tls: {certificate: $folder/tls.crt, key: $folder/tls.key}"

for address in "http://$PLAIN_REGISTRY" "http://$BASIC_REGISTRY" "https://$TLS_REGISTRY"; do
  wait_for 30 in_box "$box" curl -fs -u "$REGISTRY_USER:$REGISTRY_PASSWORD" --cacert ca.crt "$address/v2/"
done
