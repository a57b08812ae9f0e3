#!/usr/bin/env bash
# two_hosts.sh JOB: trains over TCP between two network namespaces that it makes, loses a rank, and resumes.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"
PATH=$PATH:/usr/sbin:/sbin

spaces=(pullback-$$-1 pullback-$$-2) subnet=192.0.2
clean_up() {
  for space in "${spaces[@]}"; do
    ip netns pids "$space" 2>/dev/null | xargs -r kill -KILL 2>/dev/null || true
    ip netns delete "$space" 2>/dev/null || true
  done
  rm -rf "$work"
}
trap clean_up EXIT

make_hosts() {
  unshare --uts true && ip netns add "${spaces[0]}" && ip netns add "${spaces[1]}" &&
    ip -n "${spaces[0]}" link add wire type veth peer name wire netns "${spaces[1]}"
}
if ! reason=$(make_hosts 2>&1); then
  echo "Skipped, since this user may not make network namespaces and a veth pair: $reason"
  exit 77
fi
for host in 1 2; do
  ip -n "${spaces[host - 1]}" address add "$subnet.$host/24" dev wire
  ip -n "${spaces[host - 1]}" link set wire up
  ip -n "${spaces[host - 1]}" link set lo up
done

# Stands in for ssh. A name of its own keeps MPI from taking the other namespace for the same host.
cat >"$work/enter" <<TEXT
#!/bin/sh
host=\${1##*.} && shift
exec ip netns exec pullback-$$-\$host unshare --uts sh -c "hostname host\$host && \$*"
TEXT
chmod +x "$work/enter"

# on_two_hosts RANKS ARGUMENTS...
cat >"$work/on_two_hosts" <<TEXT
#!/bin/sh
ranks=\$1 && shift
export PLM=rsh BTL=self,tcp TMPDIR=$work
exec ip netns exec ${spaces[0]} unshare --uts sh -c 'hostname host1 && exec "\$@"' - "$here/launch" \$ranks \
  --host $subnet.1,$subnet.2 --map-by node --mca plm_rsh_agent "$work/enter" --mca rtc ^hwloc \
  --mca oob_tcp_if_include wire --mca btl_tcp_if_include wire "$job" "\$@"
TEXT
chmod +x "$work/on_two_hosts"

succeeds "$job" train "$work/alone"
expected=$(weights)
succeeds "$work/on_two_hosts" 2 train "$work/unbroken"
says "from step 0, 1 of 2 ranks here" && has_weights_near "$expected"
unbroken=$(weights)
sent=$(ip netns exec "${spaces[1]}" cat /sys/class/net/wire/statistics/tx_bytes)
((sent > 50 * 300 * 300 * 8)) || complain "only $sent bytes crossed the wire"

fails "$work/on_two_hosts" 2 train "$work/run" 30 'kill -KILL $PPID'
says "signal 9"
succeeds "$work/on_two_hosts" 2 train "$work/run"
says "from step 25" "equal: $unbroken"

# A host that drops off the network closes no connection, so only the time-out can notice. The wire comes back once the
# rank behind it has ended, since mpirun itself waits to hear that.
fails "$work/on_two_hosts" 2 train "$work/run" 30 'ip link set wire down &&
  setsid -f sh -c "while kill -0 $PPID; do sleep 0.1; done; ip link set wire up" >/dev/null 2>&1'
says "ends the job: it has waited 3 s" ": no answer"
succeeds "$work/on_two_hosts" 3 train "$work/run"
says "from step 25, 2 of 3 ranks here" && has_weights_near "$expected"
