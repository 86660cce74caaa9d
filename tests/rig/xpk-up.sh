#!/bin/bash
# Makes the rig's cluster look like one of XPK's: the real CRDs of JobSet and Kueue, XPK's queue, priorities and
# storage, and the two controllers. No package has those, so they are a stand-in unless releases-up.sh has run.
#
#   MXB_REFERENCE    a folder whose schemas/ holds the CRDs
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

if [ -d "$RELEASES" ]; then
  # Kueue looks for JobSet as it starts.
  for name in jobset kueue; do
    rig_kubectl apply --server-side -f "$RELEASES/$name.yaml"
    rig_kubectl wait --for=condition=Available -n "$name-system" deployment --all --timeout=300s
  done
else
  # No webhook converts between Kueue's versions here, and only one version is used.
  for schema in "$MXB_REFERENCE"/schemas/*.yaml; do
    rig_kubectl create --dry-run=client -o json -f "$schema" | jq 'del(.spec.conversion)' | rig_kubectl create -f -
  done
fi
rig_kubectl create -f - <<YAML
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: storages.xpk.x-k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: xpk.x-k8s.io
  scope: Cluster
  names: {kind: Storage, plural: storages}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
YAML
wait_for 60 rig_kubectl wait --for=condition=Established crd --all

mkdir -p "$CLUSTER_DISK"
rig_kubectl create priorityclass medium --value=500
rig_kubectl create priorityclass high --value=750
rig_kubectl create serviceaccount xpk-sa
kueue=kueue.x-k8s.io/v1beta2
rig_kubectl create -f - <<YAML
{apiVersion: $kueue, kind: ResourceFlavor, metadata: {name: 1xv6e-8}, spec: {nodeLabels: {cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice}}}
---
apiVersion: $kueue
kind: ClusterQueue
metadata: {name: cluster-queue}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups: [{coveredResources: [google.com/tpu], flavors: [{name: 1xv6e-8, resources: [{name: google.com/tpu, nominalQuota: 8}]}]}]
---
{apiVersion: $kueue, kind: LocalQueue, metadata: {name: multislice-queue}, spec: {clusterQueue: cluster-queue}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-pv}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: $CLUSTER_DISK}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk-pvc}
spec: {volumeName: disk-pv, storageClassName: "", accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}
---
apiVersion: xpk.x-k8s.io/v1
kind: Storage
metadata: {name: disk}
spec: {type: pd, cluster: rig, auto_mount: true, mount_point: /disk, readonly: false, manifest: "", pv: disk-pv, pvc: disk-pvc}
YAML
stand_in_up
rig_kubectl wait --for=jsonpath='{.status.phase}'=Bound pvc/disk-pvc --timeout=60s
