#!/usr/bin/env python3
"""Checks the example's tokens and logits against those of Hugging Face's transformers.

compare_logits.py build/release/examples/llm MODEL_FOLDER TEXT_FILE
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

TOLERANCE = 1e-3
CHARACTERS = 1000  # The logits are those of the text's start.


def main(program: str, folder: str, path: str) -> int:
    text = Path(path).read_bytes().decode()
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokens = [int(line) for line in subprocess.check_output([program, "tokenize", folder, path]).split()]
    same_tokens = tokens == tokenizer.encode(text).ids
    print(f"{len(tokens)} tokens, which {'agree' if same_tokens else 'DIFFER'}")

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "start").write_bytes(text[:CHARACTERS].encode())
        subprocess.check_call([program, "logits", folder, f"{scratch}/start", "--output", f"{scratch}/logits.npy"])
        logits = torch.from_numpy(numpy.load(f"{scratch}/logits.npy"))
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if any(report.values()):
        print(f"transformers did not load the weights cleanly: {report}")
        return 1
    with torch.no_grad():
        expected = model(torch.tensor([tokenizer.encode(text[:CHARACTERS]).ids])).logits[0]
    error = float((logits - expected).abs().max())
    print(f"the logits of {len(logits)} tokens differ by at most {error:.1e}")
    return 0 if same_tokens and error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
