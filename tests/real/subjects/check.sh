# shellcheck shell=bash
# Preflight checks, and compiling ahead of time, with the real MaxText.
# shellcheck disable=SC2016 # The backticks are in messages.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

values_are_refused_only_where_maxtext_refuses_them() {
  need example
  copy_example
  sed -n '/^\[wheels/,/^$/p' maxtext.toml.example >maxtext.toml
  isolated "$MXB" exec -- env JAX_PLATFORMS=cpu "MXB_CACHE_DIR=$MXB_CACHE_DIR" python "$REAL/compare_pydantic.py" "$MXB"
}

choices_are_found_in_the_layers() {
  need example
  copy_example
  sed '/^attention/d; s/^steps = .*/&\nattention = "flsh"\nremat_policy = "minmal"/' maxtext.toml.example >maxtext.toml
  isolated "$MXB" check 2>said
  grep -F 'did you mean `flash`?' said
  grep -F 'did you mean `minimal`?' said
}

# finds RUN CHECK KEY TEXT: the run has an error of that check, at the line of that key.
finds() {
  local finding
  finding=$(jq -c --arg run "run.$1" '.findings[] | select(.severity == "error" and (.runs | index($run)))' found.json)
  same "$2" "$(jq -r .check <<<"$finding")"
  sed -n "$(jq .line <<<"$finding")p" maxtext.toml | grep -F "$3"
  grep -F "$4" <<<"$finding"
}

maxtext_judges_runs_on_stand_in_devices() {
  need example
  copy_example
  sed -n '/^\[wheels/,/^$/p' maxtext.toml.example | cat - "$REAL/traced.toml" >maxtext.toml
  refuses 'Checked 14 runs: 11 errors, 0 warnings' isolated "$MXB" check --trace
  isolated "$MXB" check --trace --json >found.json || true
  finds heads trace ici_tensor_parallelism 'num_kv_heads (8)'
  finds gpu-kernel trace attention transformer_engine
  finds rule trace enable_checkpointing 'to resume from load_full_state_path'
  finds profiler trace profiler 'past training final step'
  finds tokenizer trace tokenizer_type 'Invalid tokenizer type'
  finds decode trace module JetStream
  finds too-large memory model_name 'of v6e-4 has 32.00 GiB'
  finds unsharded trace sharding_tolerance tolerance
  finds indivisible trace ici_fsdp_parallelism 'is partitioned 16 times'
  finds other-size checkpoint-fit load_parameters_path 'the checkpoint of run.flash'
  finds other-scan checkpoint-fit scan_layers 'scan_layers = true'
  # Llama 3.1 8B has 8,030,261,248 parameters of 4 bytes, and Adam keeps two more for each.
  holds found.json '.traces[] | select(.run == "run.flash") | .cached and .devices == 16 and
    (.["parameter-bytes"] * 16 / 8030261248 / 4 - 1 | fabs < 0.01) and (.["optimizer-bytes"] / .["parameter-bytes"] - 2 | fabs < 0.01)'
  holds found.json '[.traces[] | select(.run == "run.experts" or .run == "run.gpus") | .devices] == [64, 16]'
}

two_compile_at_once_and_one_has_a_misspelt_flag() {
  [ "${MXB_TEST_LIBTPU:-}" = 1 ] || skip 'it downloads libtpu, which MXB_TEST_LIBTPU=1 asks for'
  need example
  # The example's run, on the wheels of the recipe `tpu`.
  mkdir lockfiles
  cp "$REPOSITORY/lockfiles/tpu.lock" lockfiles/maxtext.lock
  sed -e '/^exclude = /d; /^\[image/,/^$/d; s/^\[wheels.cpu]/[wheels.tpu]/' \
    -e 's/^image = .*/wheels = "tpu"\naccelerator = "v5e-8"/' "$REPOSITORY/maxtext.toml.example" >maxtext.toml
  "$MXB" fetch --locked wheels.tpu
  printf '[run.misspelt]\nextends = "train"\nxla-flags = ["--xla_tpu_scoped_vmem_limit_kb=1"]\n' >>maxtext.toml
  refuses 'Did you mean: xla_tpu_scoped_vmem_limit_kib' isolated "$MXB" check --compile --locked 'run.*'
  isolated "$MXB" check --compile train --json >fits.json
  holds fits.json '.nodes[0] | .status == "cached" and (.outputs | 0 < .["peak-hbm"] and .["peak-hbm"] < .["hbm-limit"])'
}

check values_are_refused_only_where_maxtext_refuses_them
check maxtext_judges_runs_on_stand_in_devices
check choices_are_found_in_the_layers
check two_compile_at_once_and_one_has_a_misspelt_flag
