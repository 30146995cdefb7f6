"""One kernel on NumPy arrays."""

import math
import sys

import numpy as np
import ptxsan
import pytest
import triton
import triton.language as tl
from conftest import EXAMPLES, execute, source_at
from numba import cuda, float32


@pytest.mark.parametrize(
    ("line", "source"),
    [
        (["triton_kernel.py"], "tl.store(out + i, total)"),
        (["triton_kernel.py", "--cubin"], "tl.store(out + i, total)"),
        (["numba_kernel.py"], "y[i] += a * x[i]"),
    ],
)
def test_the_examples(line, source):
    line = [sys.executable, EXAMPLES / line[0], *line[1:]]
    assert execute(*line).stdout == "ok\n"
    faulty = execute(*line, "--bug")
    assert faulty.returncode == 1 and f"|     {source}\n" in faulty.stderr


@triton.autotune([triton.Config({"B": 16}, num_warps=1), triton.Config({"B": 32}, num_warps=2)], key=["n"])
@triton.heuristics({"SQUARE": lambda args: args["n"] == args["m"]})
@triton.jit
def multiply(a, b, c, m, n, scale, B: tl.constexpr, SQUARE: tl.constexpr, MASK: tl.constexpr = True):
    rows, columns = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    k = tl.arange(0, 32)
    left = tl.load(a + rows[:, None] * 32 + k[None, :], mask=rows[:, None] < m, other=0)
    right = tl.load(b + k[:, None] * n + columns[None, :], mask=columns[None, :] < n if MASK else None)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], c_of(tl.dot(left, right), scale), mask=inside)


@triton.jit
def c_of(product, scale):
    return product * scale


@pytest.mark.parametrize("cubin", [False, True])
def test_a_tuned_triton_kernel(cubin):
    random = np.random.default_rng(1)
    a, b = (random.integers(-4, 4, shape).astype(np.float16) for shape in [(40, 32), (32, 24)])
    c = np.zeros((40, 24), np.float32)
    kernel = ptxsan.triton(multiply, cubin=cubin)[lambda meta: (triton.cdiv(40, meta["B"]), triton.cdiv(24, meta["B"]))]
    kernel(a, b, c, 40, n=24, scale=0.5)
    assert (c == a.astype(np.float32) @ b / 2).all()
    with pytest.raises(ptxsan.KernelError) as raised:
        kernel(a, b, c, 40, 24, 0.5, MASK=False)
    (finding,) = raised.value.findings
    assert finding["object"]["name"] == "b" and source_at(finding["frames"][0]).startswith("right =")


@triton.jit
def softmax(x, n, B: tl.constexpr):
    i = tl.arange(0, B)
    row = x + tl.program_id(0) * n + i
    values = tl.load(row, mask=i < n, other=-float("inf"))
    powers = tl.exp(values - tl.max(values))
    tl.store(row, powers / tl.sum(powers), mask=i < n)


def test_a_triton_reduction():
    x = np.random.default_rng(2).random((3, 200), np.float32)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    ptxsan.triton(softmax)[(3,)](x, 200, B=256)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


@triton.jit
def fetch(p):
    return tl.load(p, eviction_policy="evict_last")


@triton.jit
def three_loads(x, y, z, out, n, B: tl.constexpr):
    i = tl.arange(0, B)
    plain = tl.load(x + i)
    inlined = fetch(y + i)
    masked = tl.load(z + i, mask=i < n, other=1, eviction_policy="evict_first")
    tl.atomic_add(out + i, plain + inlined + masked)
    tl.store(out + i, plain, mask=i < n, eviction_policy="evict_last")


@pytest.mark.parametrize("cubin", [False, True])
@pytest.mark.parametrize(("size", "dtype"), [(128, np.int32), (512, np.float32), (1024, np.float16)])
def test_each_line_of_tritons_inline_assembly_keeps_its_source_line(cubin, size, dtype):
    with pytest.raises(ptxsan.KernelError) as raised:
        ptxsan.triton(three_loads, cubin=cubin)[(1,)](*(np.zeros(16, dtype) for _ in range(4)), size, B=size)
    found = {(one["object"]["name"], source_at(one["frames"][0]).split("(")[0]) for one in raised.value.findings}
    assert found == {
        ("x", "plain = tl.load"),
        ("y", "return tl.load"),
        ("z", "masked = tl.load"),
        ("out", "tl.atomic_add"),
        ("out", "tl.store"),
    }


@cuda.jit(device=True)
def at(array, index):
    return array[index]


@cuda.jit
def gather(out, array, shift):
    i = cuda.grid(1)
    out[i] = at(array, i + shift)


def test_a_numba_device_function_has_its_own_line():
    with pytest.raises(ptxsan.KernelError) as raised:
        ptxsan.numba(gather)[1, 8](np.zeros(8), np.zeros(100)[:8], 1)
    assert source_at(raised.value.findings[0]["frames"][0]) == "return array[index]"


def test_views_and_arrays_that_overlap():
    x = np.arange(16.0)
    ptxsan.numba(gather)[1, 8](x[::-2], x[::2], 0)
    assert list(x) == [0, 14, 2, 12, 4, 10, 6, 8, 8, 6, 10, 4, 12, 2, 14, 0]
    ptxsan.numba(gather)[1, 8](x[:8], np.broadcast_to(np.int8(3), 8), 0)
    assert list(x[:9]) == [3] * 8 + [8]


@cuda.jit
def mixed(out, seen, flag, pair, z, small):
    tile = cuda.shared.array(0, float32)
    tile[cuda.threadIdx.x] = math.sqrt(pair[1]) + small
    cuda.syncthreads()
    out[cuda.threadIdx.x, 1] = tile[0] + pair[0] + z.imag if flag else 0
    seen[cuda.threadIdx.x] = out[cuda.threadIdx.x, 1] + 1


def test_numbas_kinds_of_argument():
    out = np.zeros((4, 2), np.float32, order="F")
    ptxsan.numba(mixed)[1, 4, 0, 16](out, out[:, 0], True, (np.int32(-1), 9.0), 1 + 5j, np.int8(-2))
    assert out.tolist() == [[6, 5]] * 4
    with pytest.raises(ptxsan.KernelError, match="shared memory"):
        ptxsan.numba(mixed)[1, 4, 0, 12](out, out[:, 0], True, (np.int32(-1), 9.0), 1 + 5j, np.int8(-2))


FILL = """.version 8.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 p, .param .f32 value) {
    .reg .b64 a; .reg .f32 v;
    ld.param.u64 a, [p]; ld.param.f32 v, [value]; st.global.f32 [a+4], v; ret;
}"""


def test_plain_ptx(tmp_path):
    x = np.zeros(2, np.float32)
    (tmp_path / "fill.ptx").write_text(FILL)
    ptxsan.launch(tmp_path / "fill.ptx", x, np.float32(0.1), grid=1, block=(1, 1), name="fill")
    assert list(x) == [0, np.float32(0.1)]
    for short in x[:1], x[:0]:
        with pytest.raises(ptxsan.KernelError, match="out-of-bounds write"):
            ptxsan.launch(FILL, short, np.float32(1), grid=1, block=1)
    with pytest.raises(TypeError, match="argument 1 is a float"):
        ptxsan.launch(FILL, x, 1.0, grid=1, block=1)
    with pytest.raises(ptxsan.LaunchError, match="fill"):
        ptxsan.launch(FILL, x, grid=1, block=1)


def test_a_leak_is_a_warning_and_the_tool_can_be_chosen():
    leaky = """.version 8.0 .target sm_80 .address_size 64
        .extern .func (.param .b64 block) malloc(.param .b64 size);
        .visible .entry keep() {
            .param .b64 size; .param .b64 block; st.param.b64 [size], 24; call (block), malloc, (size); ret;
        }"""
    with pytest.warns(UserWarning, match="leak of 24 bytes"):
        ptxsan.launch(leaky, grid=1, block=1, tool="memcheck")
    with pytest.raises(ptxsan.LaunchError, match="there is no such tool"):
        ptxsan.launch(leaky, grid=1, block=1, tool="helgrind")
