"""Runs one kernel through `ptxsan launch`, in a process of its own, so that a fault leaves this one unharmed."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._command import command
from ._memory import Buffer, lay_out

Extent = int | Sequence[int]
Code = str | bytes | os.PathLike[str]


class KernelError(AssertionError):
    """The kernel has memory errors. The message is ptxsan's report."""

    def __init__(self, report: str, findings: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(report)
        self.findings = list(findings)
        """Each finding, as in ptxsan's JSON Lines."""


class LaunchError(RuntimeError):
    """The kernel could not be loaded, launched or run to its end."""


def launch(
    code: Code,
    *args: Any,
    grid: Extent,
    block: Extent,
    shared: int = 0,
    name: str | None = None,
    tool: str | None = None,
) -> None:
    """Runs a kernel on the CPU device, and updates the arrays among `args` in place.

    `code` is PTX, the bytes of a cubin with line information, or the `Path` of either. Each argument is a NumPy array,
    or a NumPy scalar of the parameter's type. `name` may be left out when there is one kernel. `tool` is as
    the command's `--tool`.
    """
    __tracebackhide__ = True
    flags = [f"--kernel={name}"] if name else []
    run(code, [(f"argument {index}", arg) for index, arg in enumerate(args)], grid, block, shared, flags, tool=tool)


def run(
    code: Code,
    args: Sequence[tuple[str, Any]],
    grid: Extent,
    block: Extent,
    shared: int,
    flags: Sequence[str] = (),
    keep_results: bool = True,
    tool: str | None = None,
) -> None:
    """`launch`, where each argument comes with the name that reports give it."""
    import numpy as np

    __tracebackhide__ = True
    arrays = [value for _, value in args if isinstance(value, np.ndarray)]
    buffers = lay_out(arrays)
    with tempfile.TemporaryDirectory(prefix="ptxsan-") as folder:
        if not isinstance(code, os.PathLike):
            Path(folder, "kernel").write_bytes(code.encode() if isinstance(code, str) else code)
            code = Path(folder, "kernel")
        line = [command(), "launch", os.path.abspath(code), "--device=cpu", "--recover", *flags, f"--shared={shared}"]
        line += [f"--grid={spell_extent(grid)}", f"--block={spell_extent(block)}", f"--report={folder}/report"]
        line += [f"--tool={tool}"] if tool else []
        first_use: dict[Buffer, int] = {}
        for index, (name, value) in enumerate(args):
            if not isinstance(value, np.ndarray):
                line.append(f"--arg={spell_scalar(name, value)}")
                continue
            buffer = buffers[id(value)]
            target = str(first_use.setdefault(buffer, index))
            if first_use[buffer] == index:
                np.save(f"{folder}/{index}.npy", np.frombuffer(buffer.read(), np.uint8))
                target = f"u8[]@{folder}/{index}.npy"
                line.append(f"--save={index}={folder}/{index}.npy")
            line.append(f"--arg=&{target}+{buffer.offset(value)}")

        done = subprocess.run(line, stderr=subprocess.PIPE, encoding="utf-8", errors="replace", check=False)
        conclude(done, Path(folder, "report"), [name for name, _ in args])
        for array in arrays:
            if keep_results and array.flags.writeable and array.size:
                buffer = buffers[id(array)]
                result = np.load(f"{folder}/{first_use[buffer]}.npy")
                array[...] = np.ndarray(array.shape, array.dtype, result, buffer.offset(array), array.strides)


def spell_extent(extent: Extent) -> str:
    return ",".join(map(str, extent)) if isinstance(extent, Sequence) else str(extent)


def spell_scalar(name: str, value: Any) -> str:
    import numpy as np

    if not isinstance(value, np.generic) or value.dtype.kind not in "biuf":
        raise TypeError(f"{name} is a {type(value).__name__}; pass a NumPy array, or a scalar such as np.int32(7)")
    if value.dtype.kind == "b":
        return f"u8:{int(value.item())}"
    return f"{value.dtype.kind}{8 * value.dtype.itemsize}:{value.item()!r}"


def conclude(done: subprocess.CompletedProcess[str], report: Path, names: Sequence[str]) -> None:
    """Raises what the command found, with the caller's names for the buffers."""
    __tracebackhide__ = True

    def named(text: str) -> str:
        return re.sub(r'(?<=[("])argument (\d+)(?=[)"])', lambda match: names[int(match[1])], text)

    rows = (
        [json.loads(named(line)) for line in report.read_text("utf-8").split("\n") if line] if report.exists() else []
    )
    findings = [row for row in rows if row["type"] == "finding"]
    if findings:
        raise KernelError(named(done.stderr).strip(), findings)
    if done.returncode != 0:
        raise LaunchError(done.stderr.strip() or f"ptxsan ended with status {done.returncode}")
    if rows[-1]["warnings"]:
        warnings.warn(named(done.stderr).strip(), stacklevel=4)
    for entry in rows[-1]["unchecked"]:
        warnings.warn(f"not fully checked: {entry['kernel']}: {entry['reason']}", stacklevel=4)
