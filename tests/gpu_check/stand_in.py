"""Stands in for each program that gpu_check runs, by the name under which it is called.

STAND_IN is JSON: for a program, what its cases do other than pass. Each run appends a line to the file JOURNAL.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

PROGRAM, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]
TRIAL = os.environ.get("PULLBACK_CUDA_TRIAL", "")
SCRIPT = json.loads(os.environ["STAND_IN"]).get(PROGRAM + "-trial" * bool(TRIAL), {})
CASES = ["first", "second, with [brackets]", "third"]
ROWS = ["add", "conv2d", "conv2d/strided", *(f"op{number}" for number in range(300))]
FAULT = "x.cpp:1: FAILED:\n  {} failed with cudaErrorIllegalAddress"


def journal(**facts: object) -> None:
    with open(os.environ["JOURNAL"], "a") as file:
        file.write(json.dumps({"program": PROGRAM, "trial": TRIAL, **facts}) + "\n")


def act(action: str) -> None:
    if action in ("hang", "chatter"):
        # Like a sanitizer's target, it outlives its parent unless its group is killed.
        stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(); time.sleep(600)"
        child = subprocess.Popen([sys.executable, "-uc", stubborn], stdout=subprocess.PIPE)
        assert child.stdout and child.stdout.readline()
        journal(child=child.pid)
        for _ in range(6000):
            time.sleep(0.1)
            print(end="." * (action == "chatter"), flush=True)
    elif action == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "fall back":
        if os.environ["PULLBACK_LOG"] == "warn":
            print("[pullback warning] conv2d: it falls back to a slower kernel.", file=sys.stderr, flush=True)
    elif action == "mismatch":
        print("x.cpp:1: FAILED:\n  the values differ\n```\n" + "long " * 2000 + "\nmiddle\n" + "long " * 2000)
    elif action == "race":
        print("========= Error: Race reported between Write access and Read access")


def run_cases(names: list[str]) -> None:
    waits = os.environ.get("PULLBACK_SYNC") == "1"
    journal(names=names, waits=waits)
    is_lost = False
    for name in names:
        if name == "third":
            print(f"0.001 s: a section\n0.001 s: {name}")
        if is_lost:
            print(FAULT.format("a consequence"))
        elif SCRIPT.get(name) == "fault":
            print(FAULT.format("the guilty op" if waits else "a later wait"))
            is_lost = True
        else:
            act(SCRIPT.get(name, ""))
        print(f"0.001 s: {name}", flush=True)
    act(SCRIPT.get("exit", ""))
    sys.exit(any(SCRIPT.get(name) in ("fault", "mismatch", "race") for name in names))


if PROGRAM == "compute-sanitizer":
    journal(arguments=ARGUMENTS, cache=os.environ.get("PULLBACK_CUDA_CACHE"))
    print("========= COMPUTE-SANITIZER", flush=True)
    target = next(index for index, word in enumerate(ARGUMENTS) if word.endswith("_test"))
    os.execv(ARGUMENTS[target], ARGUMENTS[target:])
elif ARGUMENTS == ["[names]"]:
    words = os.environ.get("PULLBACK_ROWS", "").split(",")
    print(*(f"row {name}" for name in ROWS if any(word in name for word in words)), "All tests passed", sep="\n")
elif PROGRAM == "table_test":
    run_cases(Path(os.environ["PULLBACK_ROW_FILE"]).read_text().splitlines())
elif "--list-test-names-only" in ARGUMENTS:
    print(*CASES, sep="\n")
    sys.exit(len(CASES))
elif PROGRAM.endswith("_test"):
    run_cases([re.sub(r"\\(.)", r"\1", name) for name in re.findall(r"(?:\\.|[^,])+", ARGUMENTS[0])])
else:
    journal(arguments=ARGUMENTS)
    act(SCRIPT.get("action", ""))
    figures = "loss=11 gradient=2 last_loss=9 step=60 forward=20 backward=35 update=5 MiB=9000"
    print(SCRIPT.get("output", "test accuracy 89.00%" if PROGRAM == "fashion_mnist" else figures))
    sys.exit(SCRIPT.get("status", 0))
