# shellcheck shell=bash
# Resources in the stand-in for Google Cloud, whose clusters are the rig's Kubernetes. The tests are in tests/cloud.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# Leaves Kubernetes as k8s-up.sh made it.
clear_cluster() {
  pkill -f "controllers.py .* $STATE/" || true
  rm -f "$WORK/fixtures/xpk_cluster.made"
  rig_kubectl delete namespace jobset-system kueue-system team --ignore-not-found
  rig_kubectl delete crd,job,pvc,pv,configmap --all
  rig_kubectl delete priorityclass very-low low medium high very-high --ignore-not-found
  rig_kubectl delete serviceaccount xpk-sa --ignore-not-found
}

# cloud TESTS: a module, class or method.
cloud() {
  need cluster
  "$RIG/gke-up.sh"
  boxed PYTHONPATH="$REPOSITORY/tests/cloud" "$SCHEMAS/bin/python" -B -m unittest "$1"
}

# on_an_empty_cluster TESTS
on_an_empty_cluster() {
  need cluster
  clear_cluster
  serve docker stand-ins python3 -B "$RIG/controllers.py" "https://$CONTROL:6443" "$STATE/docker/k8s/ca.crt"
  cloud "$1"
}

check on_an_empty_cluster test_inside
check on_an_empty_cluster test_guide
check cloud test_plans
check cloud test_faults
[ ! -e "$WORK/fixtures/cluster.made" ] || clear_cluster >/dev/null
