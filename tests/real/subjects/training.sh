# shellcheck shell=bash
# Real MaxText as one job of two hosts, in Docker and on Kubernetes.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# trained_as_one_job CLUSTER: the fixture `pair` trains there, on two devices that belong to two hosts.
trained_as_one_job() {
  need pair
  [ "$1" = docker ] || need xpk_cluster
  cd "$WORK/pair"
  mxb apply --locked --yes --on "$1" --json >"$1.json"
  holds "$1.json" '.nodes[-1].outputs | .steps == 3 and .verdict == "passed" and .metrics["total-weights"] == 2 * 64'
  mxb logs train --host 1 >second
  same "$(losses <(mxb logs train --host 0))" "$(losses second)"
  grep -F 'Jax process id is 1' second
}

check trained_as_one_job docker
check trained_as_one_job rig
