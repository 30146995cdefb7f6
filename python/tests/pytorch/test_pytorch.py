"""Runs the two suites in this folder under `pytest --ptxsan`, and the example under `ptxsan run`."""

import json
import sys
from pathlib import Path

import pytest
from conftest import EXAMPLES, PTXSAN, execute, run, source_at, write

HERE = Path(__file__).parent
ON_HOST = {"call": "PyTorch's own operators", "reason": "they ran on the host, unchecked"}


@pytest.fixture(autouse=True)
def compiler_caches(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    # All workers share it, so that the extension is built once.
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path_factory.getbasetemp().parent / "extensions"))
    monkeypatch.setenv("PTXSAN_OPTIONS", "device=cpu:report=report.jsonl")


def suite(name):
    done = execute(sys.executable, "-m", "pytest", "--ptxsan", "--noconftest", "-pno:cacheprovider", "-q", HERE / name)
    rows = [json.loads(line) for line in Path("report.jsonl").read_text("utf-8").splitlines()]
    return done, [row for row in rows if row["type"] != "summary"], [row for row in rows if row["type"] == "summary"]


def test_a_correct_suite_passes():
    done, reports, summaries = suite("correct.py")
    assert (done.returncode, reports) == (0, [])
    assert [kernel for summary in summaries for kernel in summary["unchecked"]] == []
    assert ON_HOST in max(summaries, key=lambda summary: summary["launches"])["unchecked_calls"]


def test_each_bug_fails_its_test_and_is_reported_at_its_line():
    done, findings, _ = suite("faulty.py")
    assert (done.returncode, done.stdout.splitlines()[-1].split(",")[0].split(" in ")[0]) == (1, "7 failed")
    found = [
        (one["kind"], source_at(one["frames"][0]).split("@")[-1], one["object"]["size"], one["count"])
        for one in findings
    ]
    assert found[:-1] == [
        ("out-of-bounds", "triton-store", 400, 1),
        ("out-of-bounds", "triton-load", 512, 1),
        ("out-of-bounds", "extension", 512, 1),
        ("out-of-bounds", "triton-store", 512, 1),
        ("use-after-free", "triton-load", 516, 129),
        ("out-of-bounds", "triton-store", 400, 1),
    ]
    assert (found[-1][0], *found[-1][2:]) == ("out-of-bounds", 512, 1)
    # The tensor was allocated inside an operator, and the text names the test's own line.
    assert "faulty.py:12, in test_triton_read_of_an_operators_result" in done.stdout.split("allocated at ")[2]


def test_the_example():
    correct = run(EXAMPLES / "torch_app.py")
    correct.assert_clean()
    assert correct.summaries[0]["unchecked_calls"] == [ON_HOST]
    assert "tl.load" in source_at(run(EXAMPLES / "torch_app.py", "--bug").only("out-of-bounds")["frames"][0])


@pytest.mark.parametrize("flags", [[], ["--caching-allocators"]])
def test_what_pytorch_holds_at_exit_is_no_leak(flags):
    app = write("""
        import ctypes, torch
        graph, x = torch.cuda.CUDAGraph(), torch.ones(4, device="cuda")
        with torch.cuda.graph(graph):
            y = (x + 1) * 2
        graph.replay()
        assert y.tolist() == [4] * 4
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([graph, x, y, torch.ones(4).pin_memory()]))
    """)
    done = execute(PTXSAN, "run", "--leak-check", "full", *flags, "--", sys.executable, app)
    assert (done.returncode, "caching allocator" in done.stderr) == (0, bool(flags))
