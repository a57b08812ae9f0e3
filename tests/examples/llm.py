#!/usr/bin/env python3
"""Runs the language model example, whose path is the argument, on a tiny random model."""

import json
import math
import random
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS = 32, 48, 2, 4, 2
MERGES = ["t h", "Ġ th", "Ġth e", "e r", "o v", "ov er", "1 2", "Ġ Ġ", "' s", "Ã ©", "f Ã©"]
STOP = "<|end|>"
SENTENCE = "the quick brown fox jumps over the lazy dog. "
AWKWARD = f"over the  café's 12٣ \t\n\n 日本🙂{STOP}<|end the   "

# Recorded with transformers and tokenizers: the tokens of AWKWARD, and the first logits of its last one.
TOKENS = [261, 258, 32, 32, 99, 97, 266, 264, 32, 49, 50, 217, 163, 32, 9, 10, 10, 32]
TOKENS += [230, 151, 165, 230, 156, 172, 240, 159, 153, 130, 267, 60, 124, 101, 110, 100, 258, 263, 32]
LOGITS = [0.02614, 1.0152, 6.1765, 2.45426, 2.31061, -3.23969, 0.41165, -4.10329]


def write_tokenizer(folder: Path) -> int:
    hidden = [byte for byte in range(256) if not (32 < byte < 127 or (byte > 160 and byte != 173))]
    spellings = [chr(256 + hidden.index(byte)) if byte in hidden else chr(byte) for byte in range(256)]
    spellings += [merge.replace(" ", "") for merge in MERGES] + [STOP]
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    digits = {"type": "Digits", "individual_digits": True}
    description = {
        "added_tokens": [{"id": len(spellings) - 1, "content": STOP, "special": True, **plain}],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(spellings)}, "merges": MERGES},
    }
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return len(spellings)


def write_weights(folder: Path, vocabulary: int) -> None:
    shared = WIDTH // HEADS * KEY_HEADS
    block = {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH], "mlp.down_proj": [WIDTH, HIDDEN]}
    block |= {f"mlp.{name}_proj": [HIDDEN, WIDTH] for name in ["gate", "up"]}
    block |= {f"self_attn.{name}_proj": [shared if name in "kv" else WIDTH, WIDTH] for name in "qkvo"}
    shapes = {"embed_tokens": [vocabulary, WIDTH], "norm": [WIDTH]}
    shapes |= {f"layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in block.items()}
    generator, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        mean, reach = 1 if len(shape) == 1 else 0, 0.8 if name == "embed_tokens" else 0.3
        values = [mean + reach * (2 * generator.random() - 1) for _ in range(math.prod(shape))]
        span = [len(data), len(data) + 4 * len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_model(folder: Path, **changes: object) -> None:
    folder.mkdir(exist_ok=True)
    vocabulary = write_tokenizer(folder)
    write_weights(folder, vocabulary)
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "eos_token_id": vocabulary - 1,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "rope_theta": 1000,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config | changes))


class Example(unittest.TestCase):
    program: Path

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_model(self.folder / "model")
        (self.folder / "awkward").write_bytes(AWKWARD.encode())
        (self.folder / "text").write_text((SENTENCE + STOP) * 8)

    def run_example(self, *arguments: str, status: int = 0) -> str:
        done = subprocess.run([self.program, *arguments], cwd=self.folder, capture_output=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return (done.stderr if status else done.stdout).decode(errors="replace")

    def test_tokens_are_those_of_transformers(self) -> None:
        self.assertEqual([int(line) for line in self.run_example("tokenize", "model", "awkward").split()], TOKENS)

    def test_logits_are_those_of_transformers(self) -> None:
        vocabulary = json.loads((self.folder / "model/config.json").read_text())["vocab_size"]
        for dtype, tolerance in [("float32", 1e-4), ("bfloat16", 0.2)]:
            self.run_example("logits", "model", "awkward", "--output", "logits.npy", "--dtype", dtype)
            last = struct.unpack(f"<{vocabulary}f", (self.folder / "logits.npy").read_bytes()[-4 * vocabulary :])
            for logit, expected in zip(last, LOGITS, strict=False):
                self.assertAlmostEqual(logit, expected, delta=tolerance)

    def test_the_tuned_model_recites_its_text_and_stops(self) -> None:
        for extra in [[], ["--autocast"], ["--dtype", "bfloat16"]]:
            settings = ["--steps", "300", "--context", "48", "--rank", "16", "--learning-rate", "0.02", *extra]
            log = self.run_example("finetune", "model", "text", "--output", "tuned", *settings)
            losses = [float(line.split()[3]) for line in log.splitlines()]
            self.assertLess(losses[-1], losses[0] / 10)
            self.assertEqual(self.run_example("generate", "tuned", SENTENCE[:9]), SENTENCE[9:] + "\n")

    def test_sampling_follows_the_seed(self) -> None:
        texts = [self.run_example("generate", "model", "the", "--temperature", "2", "--seed", seed) for seed in "112"]
        self.assertEqual(texts[0], texts[1])
        self.assertNotEqual(texts[0], texts[2])

    def test_mistakes_are_named(self) -> None:
        self.assertIn("0 tokens", self.run_example("generate", "model", "", status=1))
        self.assertIn("too few", self.run_example("finetune", "model", "awkward", "--output", "tuned", status=1))
        self.assertIn("overwrite", self.run_example("finetune", "model", "text", "--output", "model/.", status=1))
        write_model(self.folder / "model", rope_scaling={"rope_type": "llama3"})
        self.assertIn("rope_scaling", self.run_example("generate", "model", "the", status=1))
        write_model(self.folder / "model", intermediate_size=HIDDEN + 1)
        self.assertIn("proj.weight", self.run_example("generate", "model", "the", status=1))


if __name__ == "__main__":
    Example.program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
