#!/bin/bash
# host-power.sh FOLDER: switches a host on and off, as it is told through FOLDER/button. Only host-up.sh runs it.
#
# `off` is a loss of power: every process dies at once, and /tmp is gone. `wipe` also empties the home folder.
set -euo pipefail

if [ "$1" = boot ]; then
  mount -t tmpfs tmpfs /tmp
  mount -t tmpfs tmpfs /run
  mkdir /run/sshd
  for python in $(realpath /usr/bin/python3 /usr/local/bin/python3 | sort -u); do
    [ ! -e "$python" ] || mount --bind /dev/null "$python"
  done
  exec tini -- /usr/sbin/sshd -D -e -f /var/lib/ssh/config
fi

machine=
while read -r order <"$1/button"; do
  if [ -n "$machine" ]; then
    pkill -KILL --parent "$machine"
    wait "$machine" || true
    machine=
  fi
  [ "$order" != wipe ] || rm -rf /var/lib/home
  install -d -o mxb /var/lib/home
  if [ "$order" = on ]; then
    env -i -C / PATH=/usr/sbin:/usr/bin unshare --mount --pid --fork --mount-proc --propagation private "$0" boot &
    machine=$!
    until ss -Hltn 'sport = :22' | grep -q .; do sleep 0.05; done
  fi
  echo >"$1/done"
done
