#!/usr/bin/env python3
"""tools/list_headers.py LIBTORCH: rewrites compat/headers.txt from the file names of the libtorch in that prefix."""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
API = "torch/csrc/api/include/"
PATTERNS = (
    API + "torch/**/*.h",
    "torch/*.h",
    "torch/csrc/autograd/*.h",
    "torch/csrc/autograd/generated/variable_factories.h",
    "torch/csrc/jit/api/module.h",
    "torch/csrc/jit/serialization/import.h",
    "torch/csrc/jit/serialization/pickle.h",
    *(f"{folder}/*.h" for folder in ("ATen", "ATen/core", "ATen/cuda", "ATen/ops")),
    *(f"c10/{folder}/*.h" for folder in ("core", "cuda", "macros", "util")),
)
# The insides of the dispatcher and of the bindings, and what belongs to other kinds of tensor and device.
OUTSIDE = re.compile(
    r"python_|Python|PyObject|PyHandle|Dispatch(Key|Utils|Tables)|Composite|Meta(Functions|programming)|Functions_inl"
    r"|Registr|Fallback|Functional[STi]|FuncTorch|Legacy|Vmap|Nested|Sparse|Quantiz|QEngine|QScheme|qu?int|Float[48]_"
    r"|Sym(?!Int)|jit_|jiterator|interned|schema|ROCm|CUDAGraph|win32|nativert|imethod|_pch"
)
# The first that matches gives the header that a path leads to.
TARGETS = (
    (r"/cuda/", "pullback/compat/cuda.h"),
    (r"/dlpack\.h", "ATen/DLConvertor.h"),
    (r"torch/(library|python)\.h", "torch/extension.h"),
    (r"/jit/|custom_class", "torch/script.h"),
    (r"^(ATen|c10)/|/autograd/|torch/(types|autograd|cuda|mps|special|utils|version)\.h", "torch/types.h"),
    (r"", "torch/torch.h"),
)


def main() -> None:
    include = Path(sys.argv[1]) / "include"
    paths = {str(path.relative_to(include)) for pattern in PATTERNS for path in include.glob(pattern)}
    paths |= {path.removeprefix(API) for path in paths}
    declarations = "".join(path.read_text() for path in (ROOT / "ops/include/pullback/ops").glob("*.h"))
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", declarations)))

    names: dict[str, dict[Path, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(paths):
        is_missing_op = path.startswith("ATen/ops/") and Path(path).stem not in words
        if is_missing_op or OUTSIDE.search(path) or (ROOT / "compat/include" / path).exists():
            continue
        target = next(target for pattern, target in TARGETS if re.search(pattern, path))
        names[target][Path(path).parent].append(Path(path).stem)

    lines = [
        "# libtorch's header paths, without .h, under the header that each leads to. tools/list_headers.py writes this."
    ]
    for target, folders in sorted(names.items()):
        lines += ["", f"[{target}]"]
        for folder, stems in sorted(folders.items()):
            start = f"{folder}/: "
            lines += textwrap.wrap(
                " ".join(stems), 120, initial_indent=start, subsequent_indent=start, break_on_hyphens=False
            )
    (ROOT / "compat/headers.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
