#!/bin/bash
# host-up.sh N: Debian's sshd in the box "hostN", at 10.80.N.2, which the box "docker" reaches as `hostN` with $SSH_CONFIG.
#
# The user `mxb` has no root and no Python there, and sees none of the rig's files.
set -euo pipefail
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

number=$1 box=host$1
box_up "$box"
box_link "$box" "10.80.$number"
in_box docker sysctl -q net.ipv4.ip_forward=1
in_box "$box" useradd --no-log-init --home-dir /var/lib/home --shell /bin/bash --password '*' mxb

keys=$(dirname "$SSH_CONFIG")
if [ ! -e "$SSH_CONFIG" ]; then
  mkdir -p "$keys"
  ssh-keygen -q -t ed25519 -N '' -f "$keys/key"
  printf '%s\n' 'User mxb' "IdentityFile $keys/key" "UserKnownHostsFile $keys/known" >"$SSH_CONFIG"
fi
printf '%s\n' "Host $box" "HostName 10.80.$number.2" >>"$SSH_CONFIG"

disk=$(host_disk "$number")
mkdir -p "$disk/ssh"
ssh-keygen -q -t ed25519 -N '' -f "$disk/ssh/key"
echo "10.80.$number.2 $(<"$disk/ssh/key.pub")" >>"$keys/known"
cp "$keys/key.pub" "$disk/ssh/allowed"
printf '%s\n' 'HostKey /var/lib/ssh/key' 'AuthorizedKeysFile /var/lib/ssh/allowed' 'StrictModes no' 'UsePAM no' \
  'PasswordAuthentication no' 'MaxStartups 100' >"$disk/ssh/config"
mkfifo "$STATE/$box"/{button,done}
serve "$box" power "$RIG/host-power.sh" "$STATE/$box"
power "$number" on
