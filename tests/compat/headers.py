#!/usr/bin/env python3
"""headers.py GENERATED COMPILER FLAG...: checks libtorch's header paths, from the project's root."""

import re
import subprocess
import sys
from pathlib import Path

USES_TORCHSCRIPT = """
#include <torch/script.h>
struct Service { torch::jit::script::Module model; };
torch::Tensor run(Service& service, const torch::Tensor& x) {
  service.model = torch::jit::load("model.pt", torch::kCPU);
  service.model.to(torch::kCPU);
  service.model.eval();
  for (const auto& parameter : service.model.named_parameters()) std::cout << parameter.name;
  std::vector<torch::jit::IValue> inputs{x};
  return service.model.forward(inputs).toTensor() + torch::jit::load("other.pt").forward({x}).toTensor();
}
"""


def errors_in(source: str) -> str:
    command = [*sys.argv[2:], "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    return result.stderr if result.returncode else ""


def main() -> None:
    folders = (Path(sys.argv[1]), Path("compat/include"))
    texts = {str(path.relative_to(folder)): path.read_text() for folder in folders for path in folder.rglob("*.h")}
    texts = {path: text for path, text in texts.items() if not path.startswith("pullback/")}
    assert {"torch/optim/sgd.h", "torch/csrc/api/include/torch/version.h", "c10/cuda/CUDAGuard.h"} <= texts.keys()

    # Nearly all are the same one line, and what the compiler makes of one of those it makes of the rest.
    for path in {text: path for path, text in texts.items()}.values():
        errors = errors_in(f"#include <{path}>\nat::Tensor x;\n")
        assert not errors, f"{path} does not compile alone:\n{errors}"
    errors = errors_in("".join(f"#include <{path}>\n" for path in texts))
    assert not errors, f"the headers do not compile together:\n{errors}"

    messages = re.findall(r"\berror: .*", errors_in(USES_TORCHSCRIPT))
    assert len(messages) == 1 and "torch::load(module, path)" in messages[0], messages
    print(f"{len(texts)} paths")


if __name__ == "__main__":
    main()
