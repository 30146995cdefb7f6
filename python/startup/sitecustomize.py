"""Asks the CUDA compilers of a Python program for line information, with which a cubin keeps its PTX.

`ptxsan run` puts this folder on PYTHONPATH. Numba has no setting for line information alone, and its debug setting
changes what kernels do, so each compiler is patched as it is imported. Line information changes no generated code.

Every Python 3 of the run imports this module, whatever its version, so it imports little and uses no new syntax.
"""

import functools
import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

LINES = "--generate-line-info"
HAVE_LINES = ("-lineinfo", "-G", "--device-debug", LINES)


def around(owner: "Any", name: str) -> "Callable[[Callable[..., Any]], None]":
    """Replaces a function with one that gets the original as its first argument."""

    def install(wrapper: "Callable[..., Any]") -> None:
        original = getattr(owner, name, None)
        if original is not None:
            setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return install


def numba_dispatcher(module: "Any") -> None:
    # The dispatcher's own name for it, since what `compile_ptx` returns is the program's business.
    @around(module, "compile_cuda")
    def compile_cuda(original: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        return original(*args, **dict(kwargs, lineinfo=kwargs.get("lineinfo") or not kwargs.get("debug")))

    # Kernels that other runs cached have no PTX, and those runs must not get ours.
    @around(getattr(module, "CUDACache", None), "_index_key")
    def index_key(original: "Any", *args: "Any") -> "Any":
        return (*original(*args), "ptxsan")


def numba_driver(module: "Any") -> None:
    # For the CUDA C++ and the PTX that are linked into a kernel.
    @around(getattr(module, "_Linker", None), "__init__")
    def init(original: "Any", linker: "Any", *args: "Any", **kwargs: "Any") -> None:
        original(linker, *args, **kwargs)
        linker.lineinfo = True


def numba_codegen(module: "Any") -> None:
    # Link-time optimization refuses to join Numba's line information with what NVRTC makes, so Numba's goes as PTX.
    @around(getattr(module, "CUDACodeLibrary", None), "_link_all")
    def link_all(original: "Any", library: "Any", linker: "Any", cc: "Any", ignore_nonlto: bool = False) -> None:
        if library._linking_files and linker.lto and not ignore_nonlto:
            linker.lto = False

            # The library's own code is added first, and then the files.
            @around(linker, "add_file_guess_ext")
            def add_file(add: "Any", *args: "Any") -> None:
                linker.lto = True
                add(*args)

        original(library, linker, cc, ignore_nonlto)


def numba_nvrtc(module: "Any") -> None:
    @around(module, "compile")
    def compile(original: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        if "lineinfo" in original.__code__.co_varnames and len(args) < 5 and not kwargs.get("debug"):
            kwargs["lineinfo"] = True
        return original(*args, **kwargs)


def note_pool(pool: str) -> None:
    import ctypes

    ctypes.CDLL(None).ptxsan_note_unchecked(pool.encode(), b"it hides overflows between arrays and uses after free")


def cupy(module: "Any") -> None:
    if os.environ.get("PTXSAN_NO_CUPY_POOL"):
        module.cuda.set_allocator(None)
        module.cuda.set_pinned_memory_allocator(None)
    else:
        note_pool("CuPy's memory pool")

    # The program may install a pool of its own.
    def install(original: "Any", allocator: "Any" = None) -> "Any":
        if isinstance(getattr(allocator, "__self__", None), module.cuda.MemoryPool):
            note_pool("CuPy's memory pool")
        return original(allocator)

    around(module.cuda, "set_allocator")(install)
    around(module.cuda, "using_allocator")(install)


def torch(module: "Any") -> None:
    def install() -> None:
        sys.path.insert(0, os.path.dirname(__file__))
        try:
            package = importlib.import_module("_ptxsan_torch")
        finally:
            sys.path.remove(os.path.dirname(__file__))
        package.install()

    if not module.version.cuda:
        return
    module.cuda._lazy_call(install)
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        # It is not set through the environment, where a PyTorch that lacks the setting would refuse to start.
        try:
            settings = [module._C._accelerator_getAllocatorSettings(), "pinned_max_cached_size_mb:0"]
            module._C._accelerator_setAllocatorSettings(",".join(filter(None, settings)))
        except (AttributeError, RuntimeError, ValueError):
            note_pool("PyTorch's cache of pinned memory")


def torch_profiler(module: "Any") -> None:
    # CUPTI needs NVIDIA's driver, so without a GPU a profile has only the host's side.
    def host_only(original: "Any", config: "Any", activities: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        return original(config, set(activities) - {module.ProfilerActivity.CUDA}, *args, **kwargs)

    if os.environ.get("PTXSAN_RUN_DEVICE") == "cpu":
        around(module, "_prepare_profiler")(host_only)
        around(module, "_enable_profiler")(host_only)


def torch_extensions(module: "Any") -> None:
    # The flags are in the extension's Ninja file, so one that was built without them is built again.
    @around(module, "_get_cuda_arch_flags")
    def arch_flags(original: "Any", cflags: "Any" = None) -> "Any":
        return original(cflags) + ([] if any(flag in HAVE_LINES for flag in cflags or ()) else [LINES])


def kept_in_a_file(source: str) -> str:
    """The source, with its lines given as those of a copy beside CuPy's cache. CuPy deletes the file that it compiles."""
    import hashlib
    import tempfile

    text = source.encode()
    cache = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    for folder in os.path.abspath(cache), tempfile.gettempdir():
        path = os.path.join(folder, "ptxsan-" + hashlib.sha256(text).hexdigest()[:16] + ".cu")
        try:
            if not os.path.exists(path):
                os.makedirs(folder, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as unfinished:
                    unfinished.write(text)
                os.replace(unfinished.name, path)
        except OSError:
            continue
        return '#line 1 "' + path.replace("\\", "\\\\").replace('"', '\\"') + '"\n' + source
    return source


def cupy_compiler(module: "Any") -> None:
    # The source and the options are part of the key of CuPy's cache.
    @around(module, "_compile_with_cache_cuda")
    def compile_with_cache(original: "Any", source: str, options: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        if not any(option in HAVE_LINES for option in options):
            options = (*options, LINES)
        return original(kept_in_a_file(source), options, *args, **kwargs)


def nvrtc(module: "Any") -> None:
    @around(module, "nvrtcCompileProgram")
    def compile_program(original: "Any", prog: "Any", numOptions: int, options: "Any") -> "Any":
        # Arguments that are wrong are left for the binding to refuse.
        if isinstance(options, (list, tuple, type(None))) and numOptions in range(len(options or ()) + 1):
            given = list(options or ())[:numOptions]
            if not any(flag.encode() in given for flag in HAVE_LINES):
                numOptions, options = numOptions + 1, [*given, LINES.encode()]
        return original(prog, numOptions, options)


def runtime(module: "Any") -> None:
    """The binding's static runtime is stripped, and cannot be redirected. So its table gets ptxsan's functions."""
    if os.environ.get("PTXSAN_RUN_DEVICE") != "cpu":
        return
    import ctypes

    library = ctypes.CDLL("libcudart.so." + sys.modules["cuda.bindings"].__version__.split(".")[0])
    per_thread = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") != "0"
    endings = ["_v2_ptsz", "_ptsz", "_ptds"] * per_thread + ["", "_v2"]
    for name, capsule in module.__pyx_capi__.items():
        # The headers of CUDA 12 give this name to the second version.
        names = [name + ending for ending in (["_v2", ""] if name == "cudaGetDeviceProperties" else endings)]
        found = [getattr(library, one) for one in names if hasattr(library, one)]
        if found:
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), found[0])


PATCHES = {
    "numba.cuda.dispatcher": numba_dispatcher,
    "numba.cuda.cudadrv.driver": numba_driver,
    "numba.cuda.cudadrv.nvrtc": numba_nvrtc,
    "numba.cuda.codegen": numba_codegen,
    "torch": torch,
    "torch.autograd.profiler": torch_profiler,
    "torch.utils.cpp_extension": torch_extensions,
    "cupy": cupy,
    "cupy.cuda.compiler": cupy_compiler,
    "cuda.bindings.nvrtc": nvrtc,
    "cuda.bindings.cyruntime": runtime,
}


class Patcher:
    """Finds those modules as they would have been found, and patches each once it has run."""

    def find_spec(self, name: str, path: "Sequence[str] | None", target: "Any" = None) -> "ModuleSpec | None":
        if name not in PATCHES:
            return None
        # An outer run has a patcher too.
        others = [one for one in sys.meta_path if hasattr(one, "find_spec") and type(one).__name__ != "Patcher"]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

        @around(spec and spec.loader, "exec_module")
        def exec_module(original: "Any", module: "Any") -> None:
            original(module)
            # A loader may serve many modules.
            if module.__name__ == name:
                PATCHES[name](module)

        return spec


def step_aside() -> None:
    """Leaves `sys.path` as it would have been, and runs the `sitecustomize` that this one hid."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


sys.meta_path.insert(0, Patcher())
step_aside()
