# shellcheck shell=bash disable=SC2016
# Runs on machines with Debian's sshd, and with no Python, Docker or root.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

# project: the cluster `lab` of two hosts that have just started, and then the runs on standard input.
project() {
  need hosts
  need bare_python
  cp -r "$WORK"/bare_python/{maxtext.toml,lockfiles} .
  sed -i "s/^name = .*/name = \"p$RANDOM\"/" maxtext.toml
  printf '[cluster.lab]\nkind = "ssh"\nhosts = ["host1", "host2"]\nssh-config = "%s"\n' "$SSH_CONFIG" >>maxtext.toml
  sed 's/^\[run\..*/&\nwheels = "py"\ncluster = "lab"/' >>maxtext.toml
  for number in 1 2; do power "$number" on; done
  # One that a failed check has left would start its run again.
  pkill -f "^$MXB apply" --ns "$(<"$STATE/docker/init.pid")" --nslist net || true
}

# on HOST COMMAND
on() {
  boxed ssh -n -F "$SSH_CONFIG" "host$1" "$2"
}

# has_none HOST PATTERN: no process there has it in its command line.
has_none() {
  [ "$(on "$1" "pgrep -cf '$2' || true")" = 0 ]
}

# A command that notes each of its starts, and ends when its host has the file `go`.
WAITER='echo "$MXB_INDEX" >>~/starts-$MXB_RUN_NAME; echo waiting; until rm ~/go 2>/dev/null; do sleep 0.1; done'

bare_hosts_get_their_python_and_run_as_one_job() {
  project <<TOML
[source.code]
path = "code"
[run.r]
needs = ["source.code"]
command = ["python", "code/main.py", $AWKWARD_TOML]
TOML
  mkdir code
  cat >code/main.py <<'PYTHON'
import os, pathlib, socket, sys, time
rank = os.environ["NODE_RANK"]
address = os.environ["JAX_COORDINATOR_IP"], 7100
if rank == "0":
    print("heard", socket.create_server(address).accept()[0].recv(9).decode())
else:
    while (connection := socket.socket()).connect_ex(address):
        time.sleep(0.1)
    connection.send(b"one")
pathlib.Path(os.environ["MXB_OUTPUT_DIR"], f"from-{rank}").write_text(sys.argv[1])
PYTHON
  for number in 1 2; do power "$number" wipe && power "$number" on; done
  if on 1 'python3 -V'; then fail 'the host has a Python of its own'; fi
  mxb apply --yes
  logged r 'heard one'
  mxb outputs r --to got
  same "$AWKWARD$AWKWARD" "$(cat got/from-{0,1})"
  mxb apply --json >again.json
  holds again.json 'all(.nodes[]; .status == "cached")'

  # Only the edited file travels, and an edit of the same size is seen.
  sed -i 's/b"one"/b"two"/' code/main.py
  before=$(in_box host1 cat /sys/class/net/eth0/statistics/rx_bytes)
  mxb apply --yes
  logged r 'heard two'
  [ $(($(in_box host1 cat /sys/class/net/eth0/statistics/rx_bytes) - before)) -lt 300000 ]
}

a_run_outlives_its_client_and_starts_once_for_two_machines() {
  project <<TOML
[run.once]
command = '$WAITER'
TOML
  on 1 'rm -f starts-once' && on 2 'rm -f starts-once'
  mkdir other
  cp -r maxtext.toml lockfiles other/
  mxb apply --file "$PWD/maxtext.toml" --yes &
  (cd other && mxb apply --yes --detach)
  wait_for 60 logged once waiting --host 1
  kill_mxb KILL
  wait || true
  is_state once running
  on 1 'touch go' && on 2 'touch go'
  rm -r .mxb
  mxb apply --yes
  (cd other && mxb apply --json >again.json && holds again.json 'all(.nodes[]; .status == "cached")')
  same '0 1' "$(on 1 'cat starts-once') $(on 2 'cat starts-once')"
}

a_failed_host_stops_the_others_and_so_does_cancel() {
  project <<'TOML'
[run.fails]
command = 'setsid sleep 7001 & [ $MXB_INDEX = 0 ] && wait; sleep 1; echo out of memory; exit 9'
[run.lasts]
command = 'setsid sleep 7002 & echo up; wait'
TOML
  refuses 'host 1 exited with code 9' mxb apply fails --yes
  mxb apply lasts --yes --detach
  wait_for 60 logged lasts up --host 1
  mxb cancel lasts
  is_state lasts cancelled
  for number in 1 2; do has_none "$number" '^sleep 700'; done
}

a_cut_link_costs_nothing_and_a_loss_of_power_only_a_new_start() {
  project <<TOML
[run.long]
command = '$WAITER'
TOML
  on 1 'rm -f starts-long' && on 2 'rm -f starts-long'
  boxed MXB_HTTP_TIMEOUT=6 timeout 200 "$MXB" apply --yes --json >applied.json &
  applying=$!
  wait_for 60 logged long waiting --host 1
  # The hosts still reach each other.
  in_box docker iptables -A OUTPUT -d 10.80.0.0/16 -j DROP
  sleep 8
  in_box docker iptables -D OUTPUT -d 10.80.0.0/16 -j DROP
  same 0 "$(on 1 'cat starts-long')"
  power 1 off
  wait_for 60 has_none 2 'starts-[$]'
  power 1 on
  wait_for 60 on 2 '[ "$(wc -l <starts-long)" = 2 ]'
  on 1 'touch go' && on 2 'touch go'
  wait "$applying"
  mxb status --json >status.json
  holds status.json '.runs[0] | .state == "succeeded" and .evictions == 1 and .restarts == 0'
}

a_program_that_fails_for_want_of_a_lost_host_is_not_at_fault() {
  project <<'TOML'
[run.r]
command = 'echo up; until [ -e /tmp/alone ]; do sleep 0.1; done; exit 1'
TOML
  MXB_HTTP_TIMEOUT=4 mxb apply --yes --detach
  wait_for 60 logged r up --host 1
  ip -n "$(box_namespace docker)" link set host2 down
  trap 'ip -n "$(box_namespace docker)" link set host2 up' EXIT
  on 1 'touch /tmp/alone'
  wait_for 30 is_state r interrupted
}

what_a_success_leaves_may_finish_or_is_named() {
  project <<'TOML'
[run.r]
command = 'echo late > >(sleep 0.2; cat); sleep 600 &'
TOML
  mxb apply --yes
  logged r late
  logged r 'the processes that it has left are stopped'
}

a_secret_is_in_no_command_line_log_or_file() {
  project <<TOML
[run.hushed]
secrets.TOKEN = { env = "HUSH" }
command = 'echo "it is \$TOKEN"; [ \${#TOKEN} = 14 ] && $WAITER'
TOML
  HUSH=hush-hush-4711 mxb apply --yes --detach
  wait_for 60 logged hushed waiting --host 1
  if grep -l 'hush-hush-471[1]' /proc/[0-9]*/cmdline; then fail 'a command line has it'; fi
  logged hushed 'it is ****'
  on 1 'touch go' && on 2 'touch go'
  HUSH=hush-hush-4711 mxb apply --yes
  if grep -rl --exclude-dir={python,pieces,environments} hush-hush-4711 . "$(host_disk 1)/home"; then fail 'a file has it'; fi
}

chips_serve_one_run_at_a_time_and_are_never_taken() {
  project <<TOML
[run.first]
command = '$WAITER'
[run.second]
env.JAX_PLATFORMS = "tpu"
command = 'test ! -e /tmp/libtpu_lockfile'
TOML
  mxb apply first --yes --detach
  wait_for 60 logged first waiting --host 1
  on 2 'touch /tmp/libtpu_lockfile'
  mxb apply second --yes --detach
  wait_for 60 is_state second queued
  on 1 'touch go' && on 2 'touch go'
  mxb apply --yes

  sshd=$(in_box host2 pgrep -o -x sshd)
  in_box host2 nsenter -m -t "$sshd" sh -c 'mount -t tmpfs tmpfs /mnt && cp -a /dev/null /dev/urandom /dev/zero /mnt/ &&
    cp -a /dev/null /mnt/accel0 && mount --move /mnt /dev'
  on 2 'setsid -f sleep 7003 3</dev/accel0 >/dev/null 2>&1'
  refuses '/dev/accel0 is held by the process' mxb apply second --yes --rerun
  on 2 "pgrep -f '^sleep 7003'"
}

hosts_can_be_entered() {
  project <<TOML
[run.r]
command = """$SHOUTING_SERVER echo up; sleep 600"""
TOML
  mxb apply --yes --detach
  wait_for 60 logged r up --host 1
  PROMPT='$ ' can_be_entered r
  mxb cancel r
  wait "${FORWARDS[@]}" || true
}

a_jump_host_is_used_and_an_unknown_key_is_refused() {
  project <<<$'[run.r]\ncommand = \'echo "from $SSH_CLIENT" && hostname\''
  { printf 'Host host1 host2\nProxyJump host3\nHost *\n' && cat "$SSH_CONFIG"; } >config
  sed -i 's/^ssh-config = .*/ssh-config = "config"/' maxtext.toml
  mxb apply --yes
  grep -F 'from 10.80.3.2' "$STATE/host1/power.log"
  grep -v '^10.80.2.2' "$(dirname "$SSH_CONFIG")/known" >known
  sed -i "1i UserKnownHostsFile $PWD/known" config
  refuses 'the host key of host2 is not known' mxb apply --yes --rerun
}

no_run_succeeds_on_a_stale_or_absent_file() {
  project <<'TOML'
[run.prepare]
command = 'echo new | tee data.txt'
[run.use]
needs = ["prepare"]
command = 'grep new data.txt'
[run.lists]
command = 'find settings'
[run.clashes]
outputs = ["shard"]
command = 'echo $MXB_INDEX >shard'
TOML
  echo old >data.txt
  mkdir settings && touch settings/a.yml
  refuses 'run.prepare has written only on its hosts' mxb apply use --yes
  sed -i 's/^\[run.prepare]/&\noutputs = ["data.txt"]/' maxtext.toml
  rm data.txt
  mxb apply use --yes
  refuses 'names the folder `settings`' mxb apply lists --yes
  refuses 'another shard than an earlier host' mxb apply clashes --yes
}

shares_of_an_output_are_whole_or_refused() {
  project <<'TOML'
[run.r]
resume = true
command = """
echo kept >own; out=$MXB_OUTPUT_DIR; echo step >>$out/n$MXB_INDEX
ln -sf $out/n$MXB_INDEX $out/latest$MXB_INDEX; ln -sf $PWD/own $out/own; sleep 1; test -e /tmp/go"""
TOML
  refuses 'exited with code 1' mxb apply --yes
  on 2 'rm -r .mxb-host/outputs'
  for number in 1 2 3; do on "$number" 'touch /tmp/go'; done
  refuses 'lacks its share' mxb apply --yes
  mxb apply --yes --rerun
  mxb outputs r --to got
  same 'step step kept' "$(cat got/{latest0,latest1,own} | xargs)"

  # The second host has had this attempt's name before, from another first host.
  cp maxtext.toml first.toml
  sed -i 's/"host1"/"host3"/' maxtext.toml
  mkdir clone
  cp -r maxtext.toml lockfiles clone/
  mxb apply --file clone/maxtext.toml --yes
  mxb apply --yes --rerun
  mv first.toml maxtext.toml
  mxb clean --yes
  mxb plan --exit-code
  power 1 off
  mxb status 2>&1 | grep -F 'warning: cannot reach host1'
}

# The chip is only its entry among the PCI devices.
a_local_run_on_a_tpu_vm_keeps_the_machines_variables() {
  need servers
  [ -d /sys/bus/pci/devices ] || skip 'this machine lists no PCI devices'
  printf '%s\n' '[run.r]' 'xla-flags = ["--xla_a=1"]' 'command = "echo [$TPU_WORKER_ID] [$LIBTPU_INIT_ARGS]"' >maxtext.toml
  mkdir -p devices/0
  echo 0x1ae0 >devices/0/vendor
  echo 0x006f >devices/0/device
  export TPU_WORKER_ID=3
  isolated "$MXB" apply
  logged r '[] []'
  isolated bash -c 'mount --bind devices /sys/bus/pci/devices && "$MXB" apply --rerun'
  logged r '[3] [--xla_a=1]'
}

outputs_go_to_a_bucket_and_on_to_the_next_run() {
  need buckets
  project <<'TOML'
[run.make]
processes = 1
command = 'echo 42 >"$MXB_OUTPUT_DIR/answer"'
[run.use]
command = 'echo "read $(cat ${{ run.make.output }}/answer)"'
TOML
  sed -i 's|^kind = "ssh"|&\noutputs = "gs://rig/of-hosts"|' maxtext.toml
  export STORAGE_EMULATOR_HOST=$GCS_EMULATOR
  mxb apply --yes
  logged use 'read 42' --host 1
  mxb outputs make | grep -F answer
}

asking_for_debug_info_sends_it_and_repeats_the_run() {
  project <<'TOML'
[run.r]
command = 'stat --dereference --format="size %s" "$(command -v python)"'
TOML
  local without with
  mxb apply --yes
  without=$(mxb logs r | sed -n 's/^size //p')
  sed -i 's/^\[wheels.py\]/&\ndebug-info = true/' maxtext.toml
  mxb apply --yes --locked
  with=$(mxb logs r | sed -n 's/^size //p')
  [ "$with" -gt $((without * 2)) ]
  [ "$without" -gt 0 ]
}

check bare_hosts_get_their_python_and_run_as_one_job
check a_run_outlives_its_client_and_starts_once_for_two_machines
check a_failed_host_stops_the_others_and_so_does_cancel
check a_cut_link_costs_nothing_and_a_loss_of_power_only_a_new_start
check a_program_that_fails_for_want_of_a_lost_host_is_not_at_fault
check what_a_success_leaves_may_finish_or_is_named
check a_secret_is_in_no_command_line_log_or_file
check chips_serve_one_run_at_a_time_and_are_never_taken
check hosts_can_be_entered
check a_jump_host_is_used_and_an_unknown_key_is_refused
check no_run_succeeds_on_a_stale_or_absent_file
check shares_of_an_output_are_whole_or_refused
check a_local_run_on_a_tpu_vm_keeps_the_machines_variables
check asking_for_debug_info_sends_it_and_repeats_the_run
check outputs_go_to_a_bucket_and_on_to_the_next_run
