# Shared by the scripts that judge whole jobs.
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

complain() { printf '%s, in:\n%s\n' "$1" "$output" && exit 1; }

# Both leave what was printed in $output. A job that hangs is a failure of either.
run() { status=0 started=$SECONDS && output=$(timeout -k 5 200 "$@" 2>&1) || status=$?; }
succeeds() { run "$@" && ((status == 0)) || complain "status $status from $*"; }
fails() { run "$@" && ((status != 0 && SECONDS - started < 200)) || complain "status $status from $*"; }

says() { for text; do grep -qF -- "$text" <<<"$output" || complain "expected \"$text\""; done; }
line_of() { echo "job.cpp:$(grep -n "// $1" "$here/job.cpp" | cut -d: -f1)"; }

# The figure that sums up the weights after `job train`.
weights() { sed -n 's/.* equal: //p' <<<"$output"; }
has_weights_near() {
  awk -v a="$(weights)" -v b="$1" 'BEGIN { exit !(b > 0 && (a - b) ^ 2 < (1e-11 * b) ^ 2) }' || complain "expected $1"
}
