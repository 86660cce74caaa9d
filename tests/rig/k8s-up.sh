#!/bin/bash
# Adds a Kubernetes control plane and its DNS to the box "docker", and joins two real nodes with four TPUs each.
# The registries there must hold debian:base.
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

folder=$STATE/docker/k8s
mkdir -p "$folder"
cd "$folder"
ip -n "$(box_namespace docker)" addr add "$CONTROL/32" dev lo
in_box docker sysctl -qw net.ipv4.ip_forward=1

certify=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
"${certify[@]}" -subj /CN=rig-ca -keyout ca.key -out ca.crt
for subject in /CN=apiserver /O=system:masters/CN=admin; do
  "${certify[@]}" -subj "$subject" -CA ca.crt -CAkey ca.key -keyout "${subject##*=}.key" -out "${subject##*=}.crt" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$CONTROL,IP:$CONTROL_SERVICE,IP:127.0.0.1"
done
openssl genrsa -out accounts.key 2048
printf '%s\n' admin-token,admin,1,system:masters member-token,member,2 >tokens.csv
cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: rig
clusters: [{name: rig, cluster: {server: "https://$CONTROL:6443", certificate-authority: $folder/ca.crt}}]
users:
- {name: admin, user: {token: admin-token}}
- {name: member, user: {token: member-token}}
- {name: certified, user: {client-certificate: admin.crt, client-key: admin.key}}
contexts:
- {name: rig, context: {cluster: rig, user: admin}}
- {name: member, context: {cluster: rig, user: member}}
- {name: certified, context: {cluster: rig, user: certified}}
YAML

serve docker etcd etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
  --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
wait_for 60 in_box docker curl -fs http://127.0.0.1:2379/health
serve docker apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$CONTROL" \
  --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt \
  --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.79.0.0/24 \
  --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key --kubelet-preferred-address-types=InternalIP \
  --enable-aggregator-routing --requestheader-client-ca-file=ca.crt --requestheader-allowed-names=apiserver \
  --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
  --proxy-client-cert-file=apiserver.crt --proxy-client-key-file=apiserver.key
wait_for 180 in_box docker curl -fs --cacert ca.crt "https://$CONTROL:6443/readyz"
alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
serve docker controllers kube-controller-manager "${alone[@]}" --service-account-private-key-file=accounts.key --root-ca-file=ca.crt
serve docker scheduler kube-scheduler "${alone[@]}"
cat >Corefile <<COREFILE
cluster.local:53 {
  bind $CONTROL
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG rig
    ttl 1
  }
}
.:53 {
  bind $CONTROL
  template ANY ANY {
    rcode NXDOMAIN
  }
}
COREFILE
serve docker dns coredns -conf Corefile
in_box docker crane mutate "$PLAIN_REGISTRY/debian:base" --entrypoint sleep,infinity -t "$PLAIN_REGISTRY/pause:1"

for number in 1 2; do "$RIG/node-up.sh" "$number"; done
for number in 1 2; do
  node=$(box_namespace "node$number")
  wait_for 120 rig_kubectl get node "$node"
  rig_kubectl patch node "$node" --subresource=status --type=merge \
    -p '{"status": {"capacity": {"google.com/tpu": "4"}, "allocatable": {"google.com/tpu": "4"}}}'
done
rig_kubectl wait --for=condition=Ready node --all --timeout=120s
wait_for 120 rig_kubectl get serviceaccount default
[ -z "${MXB_CONTROLLERS:-}" ] || "$RIG/releases-up.sh"
