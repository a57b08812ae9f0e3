"""Times a step as transforms.cpp does."""

import statistics
import time
from collections.abc import Callable


def report(name: str, step: Callable[[], object]) -> None:
    step()
    times: list[float] = []
    first = time.perf_counter()
    while len(times) < 5 or time.perf_counter() - first < 1:
        start = time.perf_counter()
        step()
        times.append((time.perf_counter() - start) * 1e3)
    print(f"{name}\t{statistics.median(times)}", flush=True)
