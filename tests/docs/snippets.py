#!/usr/bin/env python3
"""snippets.py COMPILER FLAG...: compiles the C++ blocks of the README and of docs/, from the project's root.

A block that quotes the source word for word is compiled there. The others see the names that context.h declares.
"""

import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^#include.*", re.MULTILINE)
DEFINES_FUNCTION = re.compile(r"^(TEST_CASE|(int|void|Tensor) \w+)\(.*\) \{", re.MULTILINE)


def squeezed(text: str) -> str:
    return re.sub(r"[\s\\]+", "", text)


def main() -> int:
    folders = ("kernels", "ops", "tests/ops/rows")
    source = "".join(squeezed(path.read_text()) for folder in folders for path in Path(folder).rglob("*.*"))
    includes = ['#include "docs/context.h"']
    bodies: list[str] = []
    for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if squeezed(block[1]) in source:
                continue
            includes += INCLUDE.findall(block[1])
            line = text.count("\n", 0, block.start(1)) + 1
            code = f'#line {line} "{page}"\n{INCLUDE.sub("", block[1])}'
            if not DEFINES_FUNCTION.search(code):
                code = f"void snippet() {{\n{code}}}"
            reader = "pullback::contributor" if page.name == "adding-an-op.md" or "Row(" in code else "user"
            bodies.append(f"namespace {reader}::block_{len(bodies)} {{\n{code}\n}}")
    assert bodies
    command = [*sys.argv[1:], "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    return subprocess.run(command, input="\n".join(includes + bodies), text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
