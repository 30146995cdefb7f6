"""Finds the `ptxsan` command, which the wheel installs beside Python's other scripts."""

import importlib.metadata
import os
import shutil


def command() -> str:
    """The command that was installed with this package, whether or not it is on PATH; or else the one that is."""
    files = [file for found in importlib.metadata.distributions(name="ptxsan") for file in found.files or ()]
    folders = [os.path.dirname(str(file.locate())) for file in files if file.name == "ptxsan"]
    # `pip install --target` moves scripts without recording where.
    folders.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin"))
    path = shutil.which("ptxsan", path=os.pathsep.join(folders + os.get_exec_path()))
    if path is None:
        raise FileNotFoundError("the ptxsan command is not installed; reinstall ptxsan's wheel")
    return path
