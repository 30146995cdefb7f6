"""Which bytes of its storage a strided tensor takes up."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from torch import Tensor

# Past this many pitched copies, one copy of the whole span is much the faster.
MOST_BLOCKS = 256


class Rows(NamedTuple):
    """A pitched block, in bytes from the tensor's first element."""

    offset: int
    pitch: int
    width: int
    height: int


def span(tensor: Tensor) -> int:
    """The bytes from the first element to the end of the last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size())


def rows(tensor: Tensor) -> list[Rows] | None:
    """The elements without the gaps between them. `None` if there are no gaps, or no few blocks cover the elements."""
    if tensor.is_contiguous():
        return None
    width = tensor.element_size()
    dimensions = sorted((stride * width, size) for size, stride in zip(tensor.shape, tensor.stride()) if size > 1)
    while dimensions and dimensions[0][0] <= width:
        stride, size = dimensions.pop(0)
        width += stride * (size - 1)
    if not dimensions:
        return None
    pitch, height = dimensions.pop(max(range(len(dimensions)), key=lambda index: dimensions[index][1]))
    if math.prod(size for _, size in dimensions) > MOST_BLOCKS:
        return None
    starts = itertools.product(*(range(0, stride * size, stride) for stride, size in dimensions))
    return [Rows(sum(start), pitch, width, height) for start in starts]


def is_dense(tensor: Tensor) -> bool:
    """Whether the elements fill their span, each once, in some order of the dimensions."""
    if tensor.is_contiguous():
        return True
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return bool(tensor.permute(order).is_contiguous())
