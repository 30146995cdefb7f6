"""Recurrent layers. They are kept from cuDNN, and so are built from cells, whose fused kernels only CUDA has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .precision import in_float32

LAYERS = [f"{layer}.{form}" for layer in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]


def decompose(name: str, /, *args: Any) -> Any:
    overload = functools.reduce(getattr, name.split("."), torch.ops.aten)
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        return overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def without_cudnn() -> dict[tuple[str, str], Callable[..., Any]]:
    """The layers' kernels, by operator and dispatch key."""
    # It lays the weights out for cuDNN.
    torch.nn.RNNBase.flatten_parameters = lambda _: None
    return {(name, key): functools.partial(decompose, name) for name in LAYERS for key in ("AutogradCUDA", "CUDA")}


def biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Any, hidden_bias: Any) -> tuple[Tensor, ...]:
    enter, forget, candidate, leave = (biased(inputs, input_bias) + biased(hidden, hidden_bias)).chunk(4, 1)
    gates = enter.sigmoid(), forget.sigmoid(), candidate.tanh(), leave.sigmoid()
    cell = gates[1] * cell + gates[0] * gates[2]
    return gates[3] * cell.tanh(), cell, torch.cat(gates, 1)


def lstm_cell_backward(
    grad_hidden: Any, grad_cell: Any, old_cell: Tensor, cell: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    if grad_hidden is None and grad_cell is None:
        return None, None, None
    enter, forget, candidate, leave = workspace.chunk(4, 1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    grad_cell = biased(grad_hidden * leave * (1 - cell.tanh().square()), grad_cell)
    parts = [
        grad_cell * candidate * enter * (1 - enter),
        grad_cell * old_cell * forget * (1 - forget),
        grad_cell * enter * (1 - candidate.square()),
        grad_hidden * cell.tanh() * leave * (1 - leave),
    ]
    grad_gates = torch.cat(parts, 1)
    return grad_gates, grad_cell * forget, grad_gates.sum(0) if has_bias else None


def gru_cell(inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any, hidden_bias: Any) -> tuple[Tensor, ...]:
    of_input, of_hidden = biased(inputs, input_bias).chunk(3, 1), biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (of_input[0] + of_hidden[0]).sigmoid(), (of_input[1] + of_hidden[1]).sigmoid()
    new = (of_input[2] + reset * of_hidden[2]).tanh()
    return new + update * (state - new), torch.cat([reset, update, new, state, of_hidden[2]], 1)


def gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, update, new, state, hidden_new = workspace.chunk(5, 1)
    grad_new = grad * (1 - update) * (1 - new.square())
    both = [grad_new * hidden_new * reset * (1 - reset), grad * (state - new) * update * (1 - update)]
    gates = torch.cat([*both, grad_new], 1), torch.cat([*both, grad_new * reset], 1)
    return *gates, grad * update, *(one.sum(0) if has_bias else None for one in gates)


SUBSTITUTES = {
    "_thnn_fused_lstm_cell": in_float32(lstm_cell),
    "_thnn_fused_lstm_cell_backward_impl": in_float32(lstm_cell_backward),
    "_thnn_fused_gru_cell": in_float32(gru_cell),
    "_thnn_fused_gru_cell_backward": in_float32(gru_cell_backward),
}
