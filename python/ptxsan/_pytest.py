"""`pytest --ptxsan`: fails each test that causes a finding, with the report as its message.

The checks live in a library that must be loaded before the process starts, so pytest starts again under `ptxsan run`.
`run-protocol/src/test_runner.rs` has the protocol by which it then learns of findings.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path

import pytest

from ._command import command

RUN_FOLDER = "PTXSAN_RUN_FOLDER"
FINDINGS = "PTXSAN_TEST_FINDINGS"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ptxsan").addoption(
        "--ptxsan",
        action="store_true",
        help="fail tests whose CUDA kernels or calls have memory errors; PTXSAN_OPTIONS sets ptxsan's options",
    )


# The outermost wrapper, so that no conftest has been imported and the standard streams are not yet captured.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if early_config.known_args_namespace.ptxsan:
        if RUN_FOLDER not in os.environ:
            start_again(early_config)
        early_config.pluginmanager.register(Verdicts(Path(os.environ[RUN_FOLDER])), "ptxsan-verdicts")
    return (yield)


def start_again(config: pytest.Config) -> None:
    # A program that calls `pytest.main` with arguments of its own has done things that must not be done twice.
    if list(config.invocation_params.args) != sys.argv[1:]:
        raise pytest.UsageError("with --ptxsan, a program that calls pytest.main() must be started by `ptxsan run`")
    try:
        line = [command(), "run", "--require-cuda-init", "no", "--", sys.executable, *sys.orig_argv[1:]]
        sys.stdout.flush()
        os.execv(line[0], line)
    except OSError as error:
        raise pytest.UsageError(f"--ptxsan: {error}") from error


class Verdicts:
    """Charges what this process and its children find to the test that is running. Each xdist worker has its own."""

    def __init__(self, folder: Path) -> None:
        self.charged = folder / "charged"
        descriptor, os.environ[FINDINGS] = tempfile.mkstemp(prefix="tests-", dir=folder)
        self.ended = Path(os.environ[FINDINGS] + ".ended")
        self.file = open(descriptor, "rb")  # noqa: SIM115
        self.unfinished = b""
        self.outside_tests: list[str] = []
        try:
            self.between_tests = ctypes.CDLL(None).ptxsan_between_tests
        except AttributeError as error:
            raise pytest.UsageError(f"--ptxsan: {RUN_FOLDER} is set, but ptxsan's driver is not loaded") from error
        self.between_tests.restype = ctypes.c_bool
        if not self.between_tests():
            raise pytest.UsageError("--ptxsan: this process used CUDA before pytest had loaded its plugins")

    def take(self, charge: bool) -> list[str]:
        """Waits for the kernels, and gives the reports that are new."""
        self.between_tests()
        *lines, self.unfinished = (self.unfinished + self.file.read()).split(b"\n")
        rows = [json.loads(line) for line in lines]
        if charge and rows:
            with self.charged.open("ab") as file:
                file.write(b"." * sum(row["finding"] for row in rows))
        return [row["text"] for row in rows]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self.outside_tests += self.take(charge=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        texts = self.take(charge=True)
        if not texts:
            return (yield)
        message = "\n".join(texts).rstrip()
        # Raised before the report is made, so that `xfail` sees it.
        if call.excinfo is None or call.excinfo.errisinstance(pytest.skip.Exception):
            call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(message, pytrace=False), call.when).excinfo
        report = yield
        if not hasattr(report, "wasxfail") and message not in report.longreprtext:
            own = f"\n\nThe test also failed by itself:\n{report.longreprtext}" if report.failed else ""
            report.outcome, report.longrepr = "failed", message + own
        for text in texts:
            report.sections = [(title, content.replace(f"{text}\n", "")) for title, content in report.sections]
        report.sections = [(title, content) for title, content in report.sections if content]
        return report

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        self.outside_tests += self.take(charge=False)
        self.file.close()
        self.ended.touch()
        # They fail the run through its exit status. What was printed during collection is gone.
        if self.outside_tests and config.getoption("capture") == "fd":
            print("ptxsan: found outside any test:", *self.outside_tests, sep="\n", file=sys.stderr)
