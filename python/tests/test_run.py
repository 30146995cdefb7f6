"""Unmodified programs under `ptxsan run`."""

import sys
from pathlib import Path

import pytest
from conftest import EXAMPLES, PTXSAN, execute, run, source_at, write


@pytest.mark.parametrize("flags", [[], ["--cubin"]])
def test_cuda_bindings(flags):
    run(EXAMPLES / "nvrtc_app.py", *flags).assert_clean()
    finding = run(EXAMPLES / "nvrtc_app.py", "--bug", *flags).only("out-of-bounds")
    assert (Path(finding["frames"][0]["file"]).name, finding["frames"][0]["line"]) == ("scale.cu", 3)
    assert "cuLaunchKernel" in source_at(finding["launched"][0])
    assert "cuMemAlloc" in source_at(finding["object"]["allocated"][0])


def test_the_runtime_api_of_cuda_bindings():
    app = write("""
        from cuda.bindings import runtime
        _, pointer = runtime.cudaMalloc(100)
        runtime.cudaMemset(pointer, 0, 101)
    """)
    assert source_at(run(app).only("out-of-bounds")["frames"][0]) == "runtime.cudaMemset(pointer, 0, 101)"


def test_numba():
    run(EXAMPLES / "numba_app.py").assert_clean()
    ran = run(EXAMPLES / "numba_app.py", "--bug")
    assert source_at(ran.only("out-of-bounds")["frames"][0]) == "y[i] += a * x[i]"
    assert "numba_app.py:30, in <module>" in ran.err.split("launched at")[1].splitlines()[0]


def test_numba_on_host_arrays():
    app = write("""
        import numpy as np, numba_app
        numba_app.saxpy_unguarded[1, 101](np.ones(100), np.ones(101), 2.0)
    """)
    assert run(app).only("out-of-bounds")["object"]["size"] == 800


def test_numba_behaves_as_it_did_and_its_cache_is_kept_apart():
    app = write("""
        import numpy as np
        from numba import cuda

        @cuda.jit(device=True)
        def twice(x):
            return 2 * x

        helper = cuda.CUSource('extern "C" __device__ int seven(int *result) { *result = 7; return 0; }')
        seven = cuda.declare_device("seven", "int32()", link=helper)

        @cuda.jit(cache=True)
        def divide(x):
            x[0] = twice(x[0]) / x[1]  # Only a debug build minds a division by zero,
            assert x[0] < 0  # or raises this.

        @cuda.jit
        def linked(x):
            x[1] = seven()

        x = np.array([1.0, 0.0])
        divide[1, 1](x)
        linked[1, 1](x)
        assert list(x) == [np.inf, 7]
        assert ".loc" not in cuda.compile_ptx(lambda: None, ())[0]
        print(sum(divide.stats.cache_hits.values()), "hits\\nok")
    """)
    for hits in 0, 1:
        ran = run(app)
        ran.assert_clean()
        assert ran.out.startswith(f"{hits} hits") and "sitecustomize" not in ran.err
    # With -E the start-up module is not found, so Numba compiles as it does on its own: to machine code alone.
    assert "cannot run" in run("-E", app).err
    run(app).assert_clean()


def test_a_frameworks_memory_is_no_leak_but_the_programs_own_is():
    app = write("""
        from cuda.bindings import driver
        from numba import cuda
        kept = cuda.device_array(100), cuda.pinned_array(100), cuda.managed_array(100)
        driver.cuMemAlloc(64)
    """)
    ran = run(app)
    assert source_at(ran.only("leak")["frames"][0]) == "driver.cuMemAlloc(64)"
    assert ran.summaries[0]["suppressed"] == 3


def test_cupys_pool_is_off_unless_it_is_kept():
    show = "import cupy; print(cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc)"
    for flags, pooled in (
        ([], "False\n"),
        (["--no-caching-allocators"], "False\n"),
        (["--caching-allocators"], "True\n"),
    ):
        assert execute(PTXSAN, "run", *flags, "--", sys.executable, "-c", show).stdout == pooled


def test_the_programs_own_sitecustomize_still_runs(monkeypatch, tmp_path):
    write("mark = 'mine'", "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    app = write("import sys, sitecustomize; print(sitecustomize.mark, sys.path)")
    assert run(app).out == execute(sys.executable, app).stdout != ""
