"""The flash, memory-efficient and cuDNN kernels of scaled dot-product attention.

All three are the textbook formula here. Their results take the shapes and strides that their meta kernels give, since
`torch.compile` has planned with those. The seed of the dropout mask travels to the backward pass in the seed result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .precision import widened


class Attention:
    """The weights of one call, from the operator's arguments by name."""

    def __init__(self, given: dict[str, Any], seed: int, aligns_last: bool) -> None:
        self.query = widened(given["query"])
        self.groups = self.query.size(1) // given["key"].size(1)
        self.key, self.value = (widened(given[name]).repeat_interleave(self.groups, 1) for name in ("key", "value"))
        self.scale = self.query.size(-1) ** -0.5 if given["scale"] is None else given["scale"]
        scores = self.query @ self.key.mT * self.scale
        if given.get("attn_bias") is not None:
            scores += given["attn_bias"]
        if given["is_causal"]:
            queries, keys = scores.shape[-2:]
            hidden = torch.ones(queries, keys, dtype=torch.bool).triu(1 + (keys - queries if aligns_last else 0))
            scores.masked_fill_(hidden, -torch.inf)
        # A row that may attend to nothing gives zeros.
        self.logsumexp = scores.logsumexp(-1, keepdim=True).nan_to_num(torch.nan, torch.inf, 0.0)
        self.weights = (scores - self.logsumexp).exp()
        self.kept: Any = 1
        if (p := given["dropout_p"]) > 0:
            mask = torch.empty_like(scores).bernoulli_(1 - p, generator=torch.Generator().manual_seed(seed))
            self.kept = mask * (0 if p == 1 else 1 / (1 - p))

    def output(self) -> Tensor:
        return (self.weights * self.kept) @ self.value

    def gradients(self, grad: Tensor) -> list[Tensor]:
        """Those of the query, the key, the value and the bias."""
        of_weights = grad @ self.value.mT * self.kept
        of_scores = self.weights * (of_weights - (of_weights * self.weights).sum(-1, keepdim=True))
        shared = [of_scores.mT @ self.query * self.scale, (self.weights * self.kept).mT @ grad]
        of_key, of_value = (one.unflatten(1, (-1, self.groups)).sum(2) for one in shared)
        return [of_scores @ self.key * self.scale, of_key, of_value, of_scores]


def zeros_on(device: str, model: Any) -> Any:
    if not isinstance(model, Tensor):
        return model
    return torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device=device).zero_()


def bind(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The arguments by name, and results of zeros."""
    results = [zeros_on("cpu", result) for result in overload(*(zeros_on("meta", value) for value in args), **kwargs)]
    return dict(zip((argument.name for argument in overload._schema.arguments), args), **kwargs), results


def forward(overload: Any, seed_result: int, aligns_last: bool) -> Callable[..., Any]:
    def compute(*args: Any, generator: torch.Generator, **kwargs: Any) -> tuple[Any, ...]:
        given, results = bind(overload, args, kwargs)
        seed = generator.initial_seed() % 2**63
        attention = Attention(given, seed, aligns_last)
        results[0].copy_(attention.output())
        if results[1].numel():
            results[1].flatten(2)[..., : attention.query.size(2)] = attention.logsumexp.squeeze(-1)
        results[seed_result].view(torch.int64).fill_(seed)
        return tuple(results)

    return compute


def backward(overload: Any, aligns_last: bool) -> Callable[..., Any]:
    def compute(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        given, results = bind(overload, args, kwargs)
        attention = Attention(given, int(given["philox_seed"].view(torch.int64).flatten()[0]), aligns_last)
        for result, gradient in zip(results, attention.gradients(widened(args[0]))):
            if result is not None:
                result.copy_(gradient.sum_to_size(result.shape))
        return tuple(results)

    return compute


SUBSTITUTES: dict[str, Callable[..., Any]] = {}
# Where queries and keys differ in number, flash attention's causal mask ends with the last key.
for kernel, seed_result in ("flash", 6), ("efficient", 2), ("cudnn", 6):
    name, aligns_last = f"_scaled_dot_product_{kernel}_attention", kernel == "flash"
    SUBSTITUTES[name] = forward(getattr(torch.ops.aten, name).default, seed_result, aligns_last)
    SUBSTITUTES[f"{name}_backward"] = backward(getattr(torch.ops.aten, f"{name}_backward").default, aligns_last)
