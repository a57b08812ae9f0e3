#!/usr/bin/env bash
# fashion_mnist.sh PROGRAM DATA: short runs have the same bits at any thread count, and bad data gives one message.
set -euo pipefail
program=$1 data=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

checksum() { "$program" --data "$data" --limit 200 --epochs 1 --threads "$1" 2>&1 | grep checksum; }
expected=$(checksum 1)
for threads in 2 8; do
  [[ $(checksum $threads) == "$expected" ]] || { echo "other weights with $threads threads" && exit 1; }
done

refused() {
  local status=0 output
  output=$("$program" --data bad 2>&1) || status=$?
  if [[ $status != 1 || $output != *bad* || $(wc -l <<<"$output") != 1 ]]; then
    printf '%s: status %s, with\n%s\n' "$1" $status "$output" && exit 1
  fi
}
refused "no folder"
mkdir bad
cp "$data"/*.gz bad
truncate -s 1000 bad/train-images-idx3-ubyte.gz
refused "a truncated file"
echo "<html>Not found</html>" >bad/train-images-idx3-ubyte.gz
refused "a foreign file"
