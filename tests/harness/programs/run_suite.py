"""Runs rdma-core's test suite so that two runs can be compared by test name.

Usage: run_suite.py FOLDER DEVICE [EXCLUDED_WORD...]

FOLDER holds the suite as the package `tests`. Each test gets a seed of its own, since some draw
their attributes at random, and a crash costs only one result.
Each prints one line: `result`, its name, its outcome and a reason, separated by tabs.
The tests of the connection manager are skipped unless SUITE_ADDRESS is an IPv4 address of DEVICE.
"""

import gc
import importlib
import multiprocessing
import os
import random
import signal
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

SECONDS_PER_TEST = 300


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    """Flattens a suite."""
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def report(case: unittest.TestCase, outcome: str, reason: str = "") -> None:
    """Prints a test's line."""
    name = case.id().removeprefix("tests.")
    print("result", name, outcome, " ".join(reason.split()), sep="\t", flush=True)


def run(case: unittest.TestCase) -> None:
    """Runs one test in this process."""
    signal.alarm(SECONDS_PER_TEST)
    random.seed(case.id())
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    if problems := result.errors + result.failures:
        report(case, "failed", "\n".join(problems[0][1].splitlines()[-6:]))
    elif result.skipped:
        report(case, "skipped", result.skipped[0][1])
    else:
        report(case, "passed")


def run_all(pending: list[unittest.TestCase]) -> None:
    """Runs tests in a child process, and in a new one from the test after a crash."""
    # The collector would destroy what a skipped test left after closing its context, and so crash
    # whichever test is running then.
    gc.disable()
    done = multiprocessing.RawValue("i", 0)
    while done.value < len(pending):
        child = os.fork()
        if child == 0:
            for case in pending[done.value :]:
                run(case)
                done.value += 1
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != 0:
            report(pending[done.value], "failed", f"it ended with status {status}")
            done.value += 1


def main() -> None:
    """Runs every test whose name has none of the excluded words."""
    folder, device, *excluded = sys.argv[1:]
    package = Path(folder, "tests")
    sys.path[:0] = [folder, str(package)]
    sys.argv[1:] = ["--dev", device]
    importlib.import_module("args_parser").parser.parse_args()
    base = importlib.import_module("tests.base")
    # The connection manager's tests would take their address from the device's network interface.
    if address := os.environ.get("SUITE_ADDRESS"):
        base.RDMACMBaseTest.ip_addr = property(lambda _: address, lambda *_: None)

    names = [f"tests.{source.stem}" for source in sorted(package.glob("test_*.py"))]
    suite = cases(unittest.defaultTestLoader.loadTestsFromNames(names))
    run_all([case for case in suite if not any(word in case.id() for word in excluded)])


if __name__ == "__main__":
    main()
