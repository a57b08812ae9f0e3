#!/usr/bin/env bash
# fashion_mnist.sh PROGRAM: the example learns on three ranks what it does alone, and stops and resumes on a signal.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"
cd "$work"

flags=(--limit 400 --batch-size 32)
accuracy() { sed -n 's/.*test accuracy \(.*\)%/\1/p' <<<"$output" | tail -1; }

succeeds "$job" "${flags[@]}" --epochs 1
alone=$(accuracy)
succeeds "$here/launch" 3 "$job" "${flags[@]}" --epochs 1
[[ $(grep -c 'test accuracy' <<<"$output") == 1 ]] || complain "expected one report"
awk -v a="$(accuracy)" -v b="$alone" 'BEGIN { exit !(b > 50 && (a - b) ^ 2 <= 1) }' || complain "expected $alone%"

# The first checkpoint shows that the ranks are ready for the signal.
rm fashion_mnist.safetensors
timeout 200 "$here/launch" 2 --report-pid pid "$job" "${flags[@]}" --epochs 10000 >log 2>&1 &
while [[ ! -e fashion_mnist.safetensors ]] && kill -0 $!; do sleep 0.1; done
kill -USR1 "$(<pid)"
wait $! || true
output=$(<log)
says "Saved to fashion_mnist.safetensors"
epoch=$(($(grep -c 'test accuracy' log) + 1))
succeeds "$here/launch" 3 "$job" "${flags[@]}" --epochs $epoch --resume
says "epoch $epoch/$epoch: test accuracy" "checksum"
