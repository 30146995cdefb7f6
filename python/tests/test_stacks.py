"""Python frames in reports, for each CPython that pyenv has, and each that PTXSAN_TEST_PYTHONS names."""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import run, source_at, write

PYTHONS = [sys.executable, *os.environ.get("PTXSAN_TEST_PYTHONS", "").split()] + [
    str(path)
    for path in Path.home().glob(".pyenv/versions/*/bin/python")
    if re.search(r"/3\.([89]|1[0-5])\.", str(path))
]

START = """
    import ctypes, threading
    cuda = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    def allocate():
        pointer = ctypes.c_uint64()
        cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(64))
        return pointer
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_a_thread_without_the_gil_has_its_own_frames(python):
    # ctypes releases the GIL, and the main thread has it most of the time.
    body = """
    class Größe:
        def __init__(self):
            self.pointer = allocate()
    def générateur():
        yield Größe()
    def work():
        cuda.cuCtxSetCurrent(context)
        for _ in range(20):
            Größe.last = list(map(next, [générateur()]))
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        pass
    """
    leak = run(write(START + body, "ünï cöde.py"), python=python).only("leak")
    assert leak["count"] == 20
    assert [(frame["function"], source_at(frame)) for frame in leak["frames"][:4]] == [
        ("allocate", "cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(64))"),
        ("__init__", "self.pointer = allocate()"),
        ("générateur", "yield Größe()"),
        ("work", "Größe.last = list(map(next, [générateur()]))"),
    ]


def test_calls_that_differ_only_in_python_are_told_apart():
    # Each piece of code is freed before the next is made, and so may get its address.
    body = """
    for name in "abc":
        exec(compile("allocate()", name, "exec"))
    """
    assert [leak["frames"][1]["file"] for leak in run(write(START + body)).findings] == ["a", "b", "c"]


def test_the_gil_is_not_waited_for():
    # The main thread keeps the GIL in a call that returns only when the other thread's CUDA calls have.
    body = """
    import subprocess
    open("both.c", "w").write('''
        #include <stddef.h>
        int cuMemAlloc_v2(void *, size_t);
        static _Atomic int stage;
        int ready(void) { return stage; }
        void hold(void) { stage = 2; while (stage != 3); }
        void work(void) { void *p; stage = 1; while (stage != 2); cuMemAlloc_v2(&p, 8); stage = 3; }''')
    subprocess.check_call("cc -shared -fPIC -g both.c -o both.so".split())
    released, held = ctypes.CDLL("./both.so"), ctypes.PyDLL("./both.so")
    def work():
        cuda.cuCtxSetCurrent(context)
        released.work()
    threading.Thread(target=work).start()
    while not released.ready():
        pass
    held.hold()
    """
    native, script = run(write(START + body)).only("leak")["frames"][:2]
    assert (Path(native["file"]).name, source_at(script)) == ("both.c", "released.work()")
