"""These tests use the installed wheel, on the CPU device. `.ci/python` sets them up."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/python"
PTXSAN = Path(sys.executable).with_name("ptxsan")


def source_at(frame):
    return Path(frame["file"]).read_text("utf-8").splitlines()[frame["line"] - 1].strip()


@dataclass
class Ran:
    status: int
    out: str
    err: str
    findings: list
    summaries: list

    def assert_clean(self):
        assert (self.status, self.findings, self.out.splitlines()[-1:]) == (0, [], ["ok"])
        assert [summary["unchecked"] for summary in self.summaries] == [[]]

    def only(self, kind):
        assert (self.status, [finding["kind"] for finding in self.findings]) == (1, [kind])
        return self.findings[0]


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PTXSAN_OPTIONS", "device=cpu")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES), prepend=":")
    for name in "PTXSAN_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR":
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / name))


def write(text, name="app.py"):
    Path(name).write_text(textwrap.dedent(text), "utf-8")
    return Path(name).absolute()


def execute(*line):
    done = subprocess.run(line, capture_output=True, text=True, timeout=300, check=False)
    print(done.stdout, done.stderr)
    return done


def run(*args, python=sys.executable):
    """`ptxsan run -- python ARGS`, where a leak is a finding."""
    done = execute(PTXSAN, "run", "--leak-check", "full", "--report", "report.jsonl", "--", python, *args)
    rows = [json.loads(line) for line in Path("report.jsonl").read_text("utf-8").splitlines()]
    findings, summaries = ([row for row in rows if row["type"] == kind] for kind in ("finding", "summary"))
    return Ran(done.returncode, done.stdout, done.stderr, findings, summaries)
