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


def test_what_torch_empty_holds_is_reported_where_it_is_used():
    app = write("""
        import sys, torch, triton, triton.language as tl

        @triton.jit
        def count_positive(count, x):
            if tl.load(x + tl.program_id(0)) > 0:  # @use
                tl.atomic_add(count, 1)

        x, count = torch.empty(64, device="cuda"), torch.zeros(1, device="cuda")
        x[: int(sys.argv[1])] = 2
        count_positive[(64,)](count, x * 3)
        assert count.item() == int(sys.argv[1])
        print("ok")
    """)
    run(app, "64").assert_clean()
    assert source_at(run(app, "60").only("uninitialized-read")["frames"][0]).endswith("@use")


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
def test_a_sum_of_what_a_kernel_added_into_an_empty_tensor_is_reported(dtype):
    app = write(f"""
        import torch, triton, triton.language as tl

        @triton.jit
        def increment(x):
            tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) + 1)  # @load

        x = torch.empty(32, dtype=torch.{dtype}, device="cuda")
        increment[(1,)](x)
        x.sum().item()
    """)
    assert source_at(run(app).only("uninitialized-read")["other"]["frames"][0]).endswith("@load")


def test_tritons_binding_finds_cublaslt_through_cublas():
    app = write("""
        import torch
        from triton._C.libtriton import nvidia
        a, b, c = (torch.full((32, 32), value, dtype=torch.half, device="cuda") for value in (2, 3, 0))
        workspace = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
        nvidia.cublas.CublasLt(workspace).matmul(a, b, c)
        assert (c == 192).all()
        print("ok")
    """)
    run(app).assert_clean()
