"""Packs the tree that dist.rs has laid out, and python/ptxsan, as a wheel: make_wheel.py VERSION TREE FOLDER"""

import base64
import hashlib
import platform
import re
import sys
import zipfile
from pathlib import Path

METADATA = """\
Metadata-Version: 2.4
Name: ptxsan
Version: {version}
Summary: AddressSanitizer for NVIDIA GPU kernels
License-Expression: MIT OR Apache-2.0
License-File: LICENSE-APACHE
License-File: LICENSE-MIT
Requires-Python: >=3.10
Classifier: Framework :: Pytest
Description-Content-Type: text/markdown

{readme}"""


def platform_tag(command: bytes) -> str:
    """Names the newest glibc that the command asks for. Its libraries are inside it, so they count too."""
    glibc = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", command)))
    return f"manylinux_2_{glibc}_{platform.machine()}"


def main(version: str, tree: Path, folder: Path) -> None:
    name, documents, python = f"ptxsan-{version}", tree / "share/doc/ptxsan", Path(__file__).parents[2] / "python"
    info, command = f"{name}.dist-info", (tree / "bin/ptxsan").read_bytes()
    tag = f"py3-none-{platform_tag(command)}"

    files = {f"{name}.data/scripts/ptxsan": command}
    for prefix, root, pattern in [
        ("", python, "ptxsan/*"),
        (f"{name}.data/data/", tree, "include/*"),
        (f"{name}.data/data/", tree, "share/**/*"),
        (f"{info}/licenses/", documents, "LICENSE-*"),
    ]:
        found = sorted(path for path in root.glob(pattern) if path.is_file())
        files |= {f"{prefix}{path.relative_to(root)}": path.read_bytes() for path in found}
    readme = (documents / "README.md").read_text("utf-8")
    files[f"{info}/METADATA"] = METADATA.format(version=version, readme=readme).encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    files[f"{info}/entry_points.txt"] = b"[pytest11]\nptxsan = ptxsan._pytest\n"

    record = ""
    for path, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(content)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    with zipfile.ZipFile(folder / f"{name}-{tag}.whl", "w") as wheel:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (0o100755 if content is command else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
