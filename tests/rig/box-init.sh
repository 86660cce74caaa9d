#!/bin/bash
# box-init.sh outer|inner NAME FOLDER: becomes a box's init. Only box_up runs it. It knows cgroup v1's hybrid layout.
set -euo pipefail
stage=$1 name=$2 folder=$3

if [ "$stage" = outer ]; then
  echo $$ >"$folder/outer.pid"
  # The box nests below the caller's cgroups, so that its containers stay under the caller's limits.
  mapfile -t memberships </proc/self/cgroup
  for membership in "${memberships[@]}"; do
    IFS=: read -r _ controller path <<<"$membership"
    controller=${controller#name=}
    cgroup=/sys/fs/cgroup/${controller:-unified}${path%/}/$name
    mkdir -p "$cgroup"
    echo "$cgroup" >>"$folder/cgroups"
    if [ "$controller" = cpuset ]; then
      for setting in cpus mems; do cat "$cgroup/../cpuset.$setting" >"$cgroup/cpuset.$setting"; done
    fi
    echo $$ >"$cgroup/cgroup.procs"
  done
  exec unshare -m -u -p -C -f --propagation private --mount-proc "$0" inner "$name" "$folder"
fi

hostname "$name"
umount -R -l /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controller _; do
  case $controller in
    '') mount --mkdir -t cgroup2 none /sys/fs/cgroup/unified ;;
    name=*) mount --mkdir -t cgroup -o "none,$controller" cgroup "/sys/fs/cgroup/${controller#name=}" ;;
    *) mount --mkdir -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller" ;;
  esac
done </proc/self/cgroup

# The paths that servers hard-code, such as /run/containerd and /etc/docker, become private.
mount -t tmpfs tmpfs /run
for path in var/lib var/log opt usr/libexec; do
  mkdir -p "$folder/fs/$path"
  mount --bind "$folder/fs/$path" "/$path"
done
mkdir -p "$folder/fs/etc" "$folder/fs/etc.work"
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$folder/fs/etc,workdir=$folder/fs/etc.work" /etc
rm -f /etc/resolv.conf /etc/hosts
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
echo "127.0.0.1 localhost $name" >/etc/hosts

# These settings belong to the whole machine, so no server may change them. Those that kubelet insists on are
# private files that already hold its values.
for path in vm kernel; do mount --bind -o ro "/proc/sys/$path" "/proc/sys/$path"; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  stand_in=/run/sysctl.$(basename "${setting%=*}")
  echo "${setting#*=}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

mount --make-rshared /
touch "$folder/ready"
exec tini -- sleep infinity
