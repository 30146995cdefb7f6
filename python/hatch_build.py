"""Hatchling's build hook: gives the wheel the platform tag of the command in it."""

import platform
import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlatformTag(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The command embeds the libraries that `run` loads. auditwheel would not see the glibc versions that those need.
        command = Path(self.root, "bin/ptxsan").read_bytes()
        glibc = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", command)))
        build_data["tag"] = f"py3-none-manylinux_2_{glibc}_{platform.machine()}"
        build_data["pure_python"] = False
