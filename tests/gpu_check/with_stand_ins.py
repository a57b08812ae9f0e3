#!/usr/bin/env python3
"""Runs tools/gpu_check in a kit whose programs are stand-ins, and so fault, hang and fall back on demand."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / "tools"
PROGRAMS = ["workloads", "models", "fashion_mnist", "table_test", "engine_test", "cuda_kernels_test"]
FIGURES = "loss={} gradient={} last_loss={} step={} forward=1 backward=1 update=1 MiB=1"


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class GpuCheck(unittest.TestCase):
    def setUp(self) -> None:
        self.kit = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.kit)
        shutil.copy(TOOLS / "gpu_check", self.kit)
        shutil.copytree(TOOLS / "gpu_checks", self.kit / "gpu_checks")
        for folder in ("bin", "path", "fashion-mnist"):
            (self.kit / folder).mkdir()
        stand_in = f"#!{sys.executable} -S\n" + (HERE / "stand_in.py").read_text()
        for name in ["models.py", "path/compute-sanitizer", *(f"bin/{program}" for program in PROGRAMS)]:
            (self.kit / name).write_text(stand_in)
            (self.kit / name).chmod(0o755)

    def start(self, flags: str, script: dict[str, Any], **settings: str) -> subprocess.Popen[str]:
        settings |= {"STAND_IN": json.dumps(script), "JOURNAL": str(self.kit / "journal"), "PATH": f"{self.kit}/path"}
        command = [sys.executable, "-S", "gpu_check", *flags.split()]
        return subprocess.Popen(
            command, cwd=self.kit, env=settings, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def check(self, status: int, flags: str, script: dict[str, Any] | None = None, **settings: str) -> str:
        process = self.start(flags, script or {}, **settings)
        output = process.communicate()[0]
        self.assertEqual(process.returncode, status, output)
        return output

    def report(self) -> str:
        return (self.kit / "gpu_report.md").read_text()

    def verdicts(self) -> dict[str, str]:
        return dict(re.findall(r"^\| (\S+) \| (\w+) \| \d+ \|", self.report(), re.MULTILINE))

    def journal(self, fact: str) -> list[dict[str, Any]]:
        path = self.kit / "journal"
        return [
            entry for entry in map(json.loads, path.read_text().splitlines() if path.exists() else []) if fact in entry
        ]

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def assert_no_survivor(self) -> None:
        self.assertTrue(self.journal("child"))
        self.wait_until(lambda: not any(is_alive(entry["child"]) for entry in self.journal("child")))

    def test_a_sound_machine_passes_with_and_without_the_trial(self) -> None:
        self.check(0, "--jobs 3", PULLBACK_CUDA_TRIAL="bias")
        self.assertEqual({name for name, verdict in self.verdicts().items() if verdict != "passed"}, {"nccl", "ranks"})
        self.assertIn("303 of 303 rows passed", self.report())
        runs = {(entry["program"], entry["trial"], len(entry["names"])) for entry in self.journal("names")}
        self.assertLessEqual({("table_test", "", 303), ("table_test", "all", 2), ("cuda_kernels_test", "all", 3)}, runs)
        self.assertLessEqual({("table_test", "", 152), ("table_test", "", 151)}, runs)

    def test_selection(self) -> None:
        default = self.check(0, "--list").split()
        self.assertEqual(default[:2], ["first-kernel", "table"])
        self.assertFalse([name for name in default if "check" in name or name == "workloads"])
        self.assertEqual(
            self.check(0, "--list --only *-trial,gpt2 --skip table*").split()[1:], ["kernels-trial", "gpt2"]
        )
        self.assertNotIn("trial", self.check(0, "--list --trial="))
        self.assertRegex(self.check(0, "--list --sanitize"), r"^first-kernel\n((mem|race)check-.*\n)+$")
        self.assertIn("no check is called 'tabel'", self.check(2, "--only tabel"))
        self.assertFalse(self.journal("program"))
        self.check(0, "--only streams --skip first-kernel")
        self.assertEqual([entry["program"] for entry in self.journal("program")], ["engine_test"])

    def test_without_a_first_kernel_nothing_else_runs(self) -> None:
        self.check(1, "", {"workloads": {"output": "there is no NVIDIA driver", "status": 1}})
        self.assertIn("there is no NVIDIA driver", self.report())
        self.assertEqual(len(self.journal("program")), 1)

    def test_a_fault_costs_one_row_which_runs_again_alone(self) -> None:
        self.check(1, "--only table", {"table_test": {"conv2d": "fault", "op7": "fault"}})
        runs = [(entry["names"][0], len(entry["names"]), entry["waits"]) for entry in self.journal("names")]
        expected = [("add", 303, False), ("conv2d", 1, True), ("conv2d/strided", 301, False), ("op7", 1, True)]
        self.assertEqual(runs, [*expected, ("op8", 292, False)])
        self.assertIn("301 of 303 rows passed; row 'conv2d' made the device fault", self.report())
        self.assertIn("the guilty op", self.report())
        self.assertNotIn("a consequence", self.report())

    def test_endless_faults_are_given_up(self) -> None:
        self.check(1, "--only table", {"table_test": {f"op{number}": "fault" for number in range(300)}})
        self.assertIn("3 of 303 rows passed, 291 not run", self.report())

    def test_a_crash_costs_one_case(self) -> None:
        self.check(1, "--only kernels", {"cuda_kernels_test": {"second, with [brackets]": "crash"}})
        self.assertEqual(
            [entry["names"] for entry in self.journal("names")][1:], [["second, with [brackets]"], ["third"]]
        )
        self.assertRegex(self.report(), "2 of 3 cases passed; case 'second.*died of signal 9")

    def test_a_failure_in_a_later_section_belongs_to_its_case(self) -> None:
        self.check(1, "--only kernels", {"cuda_kernels_test": {"third": "mismatch"}})
        self.assertIn("2 of 3 cases passed; case 'third' failed", self.report())

    def test_a_crash_at_exit_fails(self) -> None:
        self.check(1, "--only kernels", {"cuda_kernels_test": {"exit": "crash"}})
        self.assertIn("after its last case the program died", self.report())

    def test_a_mismatch_needs_no_new_process_and_the_log_has_all_of_it(self) -> None:
        self.check(1, "--only table", {"table_test": {"add": "mismatch"}})
        self.assertEqual(len(self.journal("names")), 1)
        self.assertRegex(self.report(), "````text\n.*FAILED:\n  the values differ")
        self.assertNotIn("middle", self.report())
        self.assertIn("middle", (self.kit / "gpu_report.log").read_text())

    def test_a_hang_costs_one_case_and_leaves_no_process(self) -> None:
        self.check(1, "--only kernels --skip first-kernel --patience 5", {"cuda_kernels_test": {"first": "hang"}})
        self.assertIn("2 of 3 cases passed; case 'first' printed nothing for 5 s", self.report())
        self.assert_no_survivor()

    def test_a_slow_stage_leaves_time_for_the_next(self) -> None:
        output = self.check(1, "--only table,gpt2 --skip first-kernel --seconds 16", {"table_test": {"op0": "chatter"}})
        self.assertEqual(self.verdicts(), {"table": "UNFINISHED", "gpt2": "passed"})
        self.assertIn("3 of 303 rows passed, 300 not run; time ran out in row 'op0'", self.report())
        self.assertIn("--only table\n", output)
        self.assert_no_survivor()

    def test_the_report_is_there_all_along_and_a_signal_ends_everything(self) -> None:
        process = self.start("--only table,gpt2,resnet50", {"models": {"action": "hang"}})
        self.wait_until(lambda: self.journal("child"))
        self.assertEqual(list(self.verdicts().values()), ["passed", "passed", "UNFINISHED", "UNFINISHED"])
        os.kill(process.pid, signal.SIGTERM)
        process.communicate()
        self.assertEqual(process.returncode, 1)
        self.assertEqual(len(self.journal("child")), 1)
        self.assert_no_survivor()

    def test_a_fallback_fails_whatever_the_log_level(self) -> None:
        script = {"table_test-trial": {"conv2d": "fall back"}, "models": {"action": "fall back"}}
        self.check(1, "--only table*,gpt2", script, PULLBACK_LOG="off")
        self.assertEqual(list(self.verdicts().values()), ["passed", "passed", "FAILED", "FAILED"])
        self.assertIn("conv2d: it falls back to a slower kernel", self.report())

    def test_models_are_timed_three_ways(self) -> None:
        script = {
            "models.py": {"output": FIGURES.format(11, 2, 9, 50)},
            "models-trial": {"output": FIGURES.format(11, 2, 9, 55)},
        }
        self.check(0, "--only gpt2 --gpt2=--batch=4 --trial attention", script)
        self.assertIn("pullback 60.0 ms, PyTorch 50.0 ms, trial 55.0 ms", self.report())
        runs = [(entry["trial"], entry["arguments"]) for entry in self.journal("arguments")[1:]]
        self.assertEqual(runs, [(trial, ["gpt2", "--batch=4"]) for trial in ("", "", "attention")])
        self.check(0, "--only gpt2", {"models.py": {"output": "No module named 'torch'", "status": 1}})
        self.assertIn("no PyTorch with CUDA", self.report())

    def test_wrong_numbers_fail(self) -> None:
        for figures, complaint in [
            ((11, 3, 9), "the first gradient is 3 in trial and 2 in PyTorch"),
            (("-nan", 2, 9), "not finite"),
            ((11, 2, 12), "the loss did not fall in trial"),
        ]:
            self.check(1, "--only gpt2", {"models-trial": {"output": FIGURES.format(*figures, 1)}})
            self.assertIn(complaint, self.report())
        self.check(1, "--only fashion-mnist", {"fashion_mnist": {"output": "test accuracy 10.00%"}})

    def test_sanitizers_watch_our_kernels_alone_and_name_the_case(self) -> None:
        self.check(1, "--sanitize", {"table_test": {"op7": "race"}})
        self.assertEqual(
            [name for name, verdict in self.verdicts().items() if verdict != "passed"], ["memcheck-table-3"]
        )
        self.assertIn("row 'op7' failed", self.report())
        self.assertEqual(len(self.journal("cache")), 6)
        for entry in self.journal("cache"):
            self.assertEqual((entry["cache"], entry["arguments"][2:4]), ("0", ["--kernel-name", "kns=pullback"]))


if __name__ == "__main__":
    unittest.main()
