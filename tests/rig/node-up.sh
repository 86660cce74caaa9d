#!/bin/bash
# node-up.sh N: containerd and kubelet in the box "nodeN", at 10.77.N.2, with pods in 10.78.N.0/24.
#
#   MXB_RIG_LOG_SIZE    the size at which kubelet rotates a log [default: 4Gi]
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

number=$1 box=node$1
box_up "$box"
cd "$STATE/$box"

box_link "$box" "10.77.$number"
ip -n "$(box_namespace docker)" route add "10.78.$number.0/24" via "10.77.$number.2"

mkdir -p cni
cat >cni/10-rig.conflist <<JSON
{"cniVersion": "0.4.0", "name": "rig", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.78.$number.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
# A node reaches the registries under the names that they have in their own box.
for registry in "$PLAIN_REGISTRY" "$BASIC_REGISTRY"; do
  mkdir -p "registries/$registry"
  echo "[host.\"http://$CONTROL:${registry#*:}\"]" >"registries/$registry/hosts.toml"
done
cat >containerd.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PLAIN_REGISTRY/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
containerd = { discard_unpacked_layers = true }
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
registry = { config_path = "$PWD/registries" }
TOML
cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $STATE/docker/k8s/ca.crt}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
containerLogMaxSize: ${MXB_RIG_LOG_SIZE:-4Gi}
containerLogMonitorInterval: 3s
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# Without a cgroup for each pod, kubelet can crash while it looks for one to resize.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 200Mi, imagefs.available: 200Mi}
clusterDNS: [$CONTROL]
clusterDomain: cluster.local
resolvConf: ""
YAML
serve "$box" containerd containerd --config "$PWD/containerd.toml"
wait_for 60 in_box "$box" test -S /run/containerd/containerd.sock
gke=cloud.google.com
serve "$box" kubelet kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="10.77.$number.2" \
  --node-labels="$gke/gke-tpu-accelerator=tpu-v6e-slice,$gke/gke-tpu-topology=2x4,$gke/gke-nodepool=np-0" \
  --register-with-taints=google.com/tpu=present:NoSchedule
