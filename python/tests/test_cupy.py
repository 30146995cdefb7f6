"""CuPy from PyPI, unmodified, with the static runtime that its modules have."""

import pytest
from conftest import EXAMPLES, run, source_at, write


def test_the_example_is_reported_at_its_line_also_from_cupys_cache():
    run(EXAMPLES / "cupy_app.py").assert_clean()
    ran = run(EXAMPLES / "cupy_app.py", "--bug")
    finding = ran.only("out-of-bounds")
    assert (finding["frames"][0]["line"], finding["object"]["size"]) == (3, 4000)
    assert "3 |     if (i < n) x[i] *= 2;" in ran.err
    assert source_at(finding["launched"][0]).startswith("cupy.RawKernel(")


def test_cupys_own_kernels():
    app = write("""
        import cupy, numpy
        host = numpy.random.default_rng(0).permutation(1000).astype("f4")
        x = cupy.asarray(host)
        for compute in (
            lambda x: x * 2 + 1,
            lambda x: x.sum(),
            lambda x: x.argmin(),
            lambda x: x.reshape(10, 100).max(axis=0),
            lambda x: x.reshape(10, 100).sum(axis=1),
            lambda x: x.cumsum(),
            lambda x: x[x > 500],
            numpy.sort,
            numpy.argsort,
        ):
            numpy.testing.assert_array_equal(compute(x).get(), compute(host))
        assert 0.4 < cupy.random.default_rng(1).random(1000).get().mean() < 0.6
        print("ok")
    """)
    run(app).assert_clean()


def test_streams_events_graphs_and_pinned_memory():
    app = write("""
        import cupy, cupyx
        first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
        pinned = cupyx.zeros_pinned(100, "f4")
        with first:
            start = first.record(cupy.cuda.Event())
            x = cupy.arange(100, dtype="f4")
            x += 1
        second.wait_event(first.record())
        with second:
            second.begin_capture()
            x += x * 2
            graph = second.end_capture()
            graph.launch()
            graph.launch()
            x.get(out=pinned, blocking=False)
            end = second.record(cupy.cuda.Event())
        end.synchronize()
        assert pinned.tolist() == list(range(9, 909, 9)) and cupy.cuda.get_elapsed_time(start, end) >= 0
        print("ok")
    """)
    run(app).assert_clean()


KERNELS = {
    "out[threadIdx.x] = T(7);": """
        source = "template <class T> __global__ void fill(T *out) {\\n  out[threadIdx.x] = T(7);\\n}"
        cupy.RawModule(code=source, name_expressions=["fill<int>"]).get_function("fill<int>")((1,), (n,), (x,))
    """,
    "out[i] = 7;": """
        cupy.ElementwiseKernel("", "raw int32 out", "out[i] = 7", "fill")(x, size=n)
    """,
}


@pytest.mark.parametrize("line", KERNELS)
def test_an_overflow_of_one_element_is_reported_at_its_line(line):
    app = write(f"""
        import sys, cupy
        x, n = cupy.zeros(100, "i4"), int(sys.argv[1])
        {KERNELS[line]}
        assert x.get().tolist() == [7] * 100
        print("ok")
    """)
    run(app, "100").assert_clean()
    assert source_at(run(app, "101").only("out-of-bounds")["frames"][0]) == line


def test_a_pool_of_the_programs_own_is_named():
    app = write("""
        import cupy
        with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            cupy.empty(4)
    """)
    assert [gap["call"] for gap in run(app).summaries[0]["unchecked_calls"]] == ["CuPy's memory pool"]
