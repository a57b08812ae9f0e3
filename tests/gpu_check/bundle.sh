#!/usr/bin/env bash
# bundle.sh BUILD HARNESS: a bundle of the real programs is small enough, and its checks pass on the harness.
set -euo pipefail
tools=$(cd "$(dirname "$0")/../../tools" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$tools/gpu_check" --built "$1" --bundle check.tar.gz
tar xf check.tar.gz

# -S hides every package but the standard library.
export PULLBACK_CUDA_LIBRARY=$2 PULLBACK_ROWS=addmm,tanh
python3 -S pullback-gpu-check/gpu_check --only 'table*,training,streams,convolutions,gpt2,resnet50' --seconds 800 --patience 400 \
  --gpt2='--batch 2 --length 8 --layers 1 --width 16 --heads 2 --words 32 --steps 1' \
  --resnet50='--batch 4 --side 16 --blocks 1 1 --width 2 --classes 4 --steps 1' || { cat gpu_report.md && exit 1; }
[[ $(grep -c '| passed |' gpu_report.md) == 8 ]]
