"""A suite in which each test has one bug. Sizes are multiples of 512 bytes too, where a cache leaves no gap."""

import torch
from kernels import double_into, extension


def test_triton_write():
    double_into(torch.ones(101, device="cuda"), torch.empty(100, device="cuda"), 101)


def test_triton_read_of_an_operators_result():
    double_into(torch.ones(128, device="cuda") + 1, torch.empty(129, device="cuda"), 129)


def test_extension():
    extension()(torch.ones(129, device="cuda"), 128)


def test_tensor_of_a_capture():
    x, graph = torch.ones(129, device="cuda"), torch.cuda.CUDAGraph()
    double_into(x, x, 129)
    with torch.cuda.graph(graph):
        double_into(x, torch.empty(128, device="cuda"), 129).sum()
    graph.replay()


def test_input_of_a_graph_is_freed():
    x, graph = torch.ones(129, device="cuda"), torch.cuda.CUDAGraph()
    y = double_into(x, torch.empty_like(x), 129)
    with torch.cuda.graph(graph):
        double_into(x, y, 129)
    del x
    graph.replay()


def test_pinned_tensor():
    double_into(torch.ones(101, device="cuda"), torch.empty(100, pin_memory=True), 101)


def test_compiled_function():
    torch.compile(lambda x: double_into(x + 1, x.new_empty(128), 129))(torch.ones(129, device="cuda"))
