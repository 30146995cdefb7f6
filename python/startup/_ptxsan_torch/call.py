"""One call of an operator, with its arguments made ready for the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import generators
from .staging import CPU, Staging
from .substitutes import SUBSTITUTES, substitute

Key = torch._C.DispatchKey
# All that stands between a call and a backend's kernel has seen the operator already.
ABOVE_BACKENDS = functools.reduce(
    torch._C.DispatchKeySet.add,
    [
        Key.AutogradFunctionality,
        Key.AutogradOther,
        Key.AutocastCPU,
        Key.AutocastCUDA,
        Key.Python,
        Key.PythonTLSSnapshot,
    ],
    torch._C.DispatchKeySet(Key.ADInplaceOrView),
)

# These update their running statistics, and their schemas do not say so.
UNDECLARED_WRITES = {"running_mean", "running_var"}
UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats")
# With the pointwise operators, these take no CPU tensor but a scalar. On the host nothing else would refuse one.
ONE_DEVICE = {"mm", "bmm", "addmm", "baddbmm", "addmv", "dot", "cat", "convolution", "index_select", "gather"}
# The arithmetic that has no tag for it, and what has a tag and yet only moves or selects elements.
COMPUTE = {"mm", "bmm", "addmm", "baddbmm", "addmv", "dot", "convolution", "cumsum", "_softmax", "_log_softmax"}
SELECT = {"where", "masked_fill", "masked_fill_", "clone", "copy_", "fill_", "_to_copy"}
COMPARE = {"eq", "ne", "lt", "le", "gt", "ge", "equal", "isnan", "any", "all", "argmax", "argmin", "nonzero"}


def has_dropout(name: str) -> bool:
    """These draw on the default generator, and their substitutes take one."""
    return name == "native_dropout" or name.endswith("_attention")


class Operator:
    """What the schema says of one overload."""

    def __init__(self, name: str) -> None:
        self.name, _, overload = name.partition(".")
        self.overload = getattr(getattr(torch.ops.aten, self.name), overload or "default")
        arguments, tags = self.overload._schema.arguments, self.overload.tags
        self.positional = [argument.name for argument in arguments if not argument.kwarg_only]
        self.defaults = {argument.name: argument.default_value for argument in arguments}
        updates_statistics = self.name.startswith(UPDATE_STATISTICS) and "backward" not in self.name
        self.written = [
            argument.name
            for argument in arguments
            if argument.is_write or (updates_statistics and argument.name in UNDECLARED_WRITES)
        ]
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self.tensors = [one.name for one in arguments if "Tensor" in str(one.type) and not takes_numbers]
        self.is_pointwise = torch.Tag.pointwise in tags
        is_arithmetic = self.is_pointwise or any(tag.name == "reduction" for tag in tags) or self.name in COMPUTE
        self.computes = is_arithmetic and self.name not in SELECT
        self.has_dynamic_shape = torch.Tag.dynamic_output_shape in tags
        self.host: Callable[..., Any] = substitute(name, self.overload)
        self.is_random = "generator" in self.defaults or (name in SUBSTITUTES and has_dropout(self.name))

    def uses(self, dtype: torch.dtype) -> bool:
        """Whether it is a use of operands of this type, since no NaN would carry an uninitialized one into its result."""
        is_integer = not (dtype.is_floating_point or dtype.is_complex)
        return not self.written and (self.name in COMPARE or (self.computes and is_integer))


class Call:
    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self.staging = Staging(operator.name.startswith("as_strided"), operator.computes, operator.uses)
        # The dispatcher leaves out what equals its default.
        given = {**operator.defaults, **dict(zip(operator.positional, args)), **kwargs}
        self.arguments = {name: self.staging.to_host(value) for name, value in given.items()}
        self.wrap_numbers()
        if operator.is_pointwise or operator.name in ONE_DEVICE:
            self.require_one_device()
        self.generators: tuple[torch.Generator, torch.Generator] | None = None
        """The host's generator, and the CUDA one that seeds it."""
        if operator.is_random:
            host = self.arguments["generator"] = torch.Generator(CPU)
            if given.get("dropout_p", True):
                self.generators = host, generators.source(given.get("generator"), self.staging.device)

    def wrap_numbers(self) -> None:
        """Python gets a number where C++ had wrapped one in a tensor, and most operators do not take it back."""
        for name in self.operator.tensors:
            if isinstance(number := self.arguments[name], (int, float, complex)):
                other = next((value for value in self.arguments.values() if isinstance(value, Tensor)), number)
                self.arguments[name] = torch.scalar_tensor(number, dtype=torch.result_type(other, number), device=CPU)

    def require_one_device(self) -> None:
        tensors = self.staging.originals.values()
        devices = {tensor.device for tensor in tensors if tensor.is_cuda or (tensor.dim() and tensor.numel())}
        if len(devices) > 1:
            first, second = sorted(map(str, devices), reverse=True)[:2]
            found = f"found at least two devices, {first} and {second}!"
            raise RuntimeError(f"Expected all tensors to be on the same device, but {found}")

    def compute(self) -> Any:
        """Runs the operator on the host's copies. It makes no CUDA call."""
        keywords = dict(self.arguments)
        positional = [keywords.pop(name) for name in self.operator.positional]
        return self.operator.host(*positional, **keywords)

    def finish(self, result: Any) -> Any:
        """Sends all that was written to the device, and gives the result as CUDA tensors."""
        for name in self.operator.written:
            self.staging.write_back(self.arguments[name])
        return self.staging.to_device(result)

    def run(self) -> Any:
        self.staging.download()
        if self.generators:
            generators.reseed(*self.generators)
        return self.finish(self.compute())
