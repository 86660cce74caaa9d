# shellcheck shell=bash
# The README's main command, which trains a model from the committed lock, and bytecode with real wheels.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

trains_three_steps_with_finite_losses() {
  need example
  cd "$WORK/example"
  cmp "$REPOSITORY/maxtext.toml.example" maxtext.toml.example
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
  isolated "$MXB" -f "$WORK/example/maxtext.toml.example" apply --locked --json >apply.json
  holds apply.json '[.nodes[].id] | contains(["wheels.cpu", "image.cpu", "run.train"])'
  holds apply.json 'all(.nodes[]; .action == "none" and .status == "cached")'
  test -d "$WORK/example/.mxb/runs/train/1"
  test ! -e "$WORK/example/.mxb/runs/train/2"
}

its_environment_has_jax_and_no_libtpu() {
  need example
  isolated "$MXB" -f "$WORK/example/maxtext.toml.example" exec wheels.cpu -- \
    python -c 'import importlib.metadata as m; print(*(each.name for each in m.distributions()), sep="\n")' >installed
  same jax "$(grep -x -e jax -e 'libtpu.*' installed)"
}

its_image_is_refused_for_a_tpu() {
  need example
  copy_example
  sed -e '/^env = /d' -e 's|^wheels = .*|&\npush = "registry.invalid/i"|' maxtext.toml.example >maxtext.toml
  printf '[cluster.tpus]\nkind = "kubernetes"\naccelerator = "v5e-8"\n' >>maxtext.toml
  refuses 'the run is on a TPU, and wheels.cpu excludes libtpu' isolated "$MXB" check --locked --on tpus
}

# A change here changes the digest of every committed lock that names a list of modules.
an_image_with_listed_bytecode_keeps_its_digest() {
  need example
  cp -r "$REAL/listed-bytecode"/{maxtext.toml,lockfiles} .
  "$MXB" apply --locked --json >image.json
  same "$(<"$REAL/listed-bytecode/digest")" "$(image_digest image.json)"
}

# This version of pytest trusts a test file's size and time.
pytest_in_the_venv_sees_an_edit_that_keeps_both() {
  need example
  echo 'wheels.w = { python = "3.12", requirements = ["pytest==9.1.1"] }' >maxtext.toml
  "$MXB" sync
  unset PYTHONDONTWRITEBYTECODE
  echo 'def test_it(): assert 1 == 1' >test_it.py
  touch -d @0 test_it.py
  .venv/bin/pytest -q test_it.py
  compgen -G '__pycache__/test_it.*-pytest-*.pyc'
  sed -i 's/== 1/== 2/' test_it.py
  touch -d @0 test_it.py
  .venv/bin/pytest -q test_it.py >said || true
  grep -F '1 failed' said
  # Its bytecode is used while the file stays.
  local compiled=(__pycache__/test_it.*-pytest-*.pyc) before
  before=$(stat -c %i "${compiled[0]}")
  .venv/bin/pytest -q test_it.py || true
  same "$before" "$(stat -c %i "${compiled[0]}")"
}

check trains_three_steps_with_finite_losses
check keeps_the_log_and_the_steps
check a_second_apply_does_nothing
check its_environment_has_jax_and_no_libtpu
check its_image_is_refused_for_a_tpu
check an_image_with_listed_bytecode_keeps_its_digest
check pytest_in_the_venv_sees_an_edit_that_keeps_both
