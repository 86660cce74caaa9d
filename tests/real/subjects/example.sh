# shellcheck shell=bash
# The README's main command: from the committed lock to a trained model.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

trains_three_steps_with_finite_losses() {
  need example
  cd "$WORK/example"
  cmp "$LOCK" lockfiles/maxtext.lock
  same '0 1 2' "$(losses stderr | awk '$2 ~ /^[0-9]+\.[0-9]+$/ { print $1 }' | xargs)"
  grep -E '^ok +run\.train +3 steps, loss [0-9.]+ -> [0-9.]+$' stdout
}

keeps_the_log_and_the_steps() {
  need example
  "$MXB" logs --file "$WORK/example/maxtext.toml.example" --json >logs.json
  jq -r .log logs.json >log
  same "$(losses "$WORK/example/stderr")" "$(losses log)"
  holds logs.json "[.steps[].loss] == [$(losses log | cut -d' ' -f2 | paste -sd,)]"
}

a_second_apply_does_nothing() {
  need example
  unshare --net "$MXB" -f "$WORK/example/maxtext.toml.example" apply --locked --json >apply.json
  holds apply.json '[.nodes[].id] | contains(["wheels.tpu", "image.tpu", "run.train"])'
  holds apply.json 'all(.nodes[]; .action == "none" and .status == "cached")'
  test -d "$WORK/example/.mxb/runs/train/1"
  test ! -e "$WORK/example/.mxb/runs/train/2"
}

check trains_three_steps_with_finite_losses
check keeps_the_log_and_the_steps
check a_second_apply_does_nothing
