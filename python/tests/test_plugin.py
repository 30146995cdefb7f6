"""`pytest --ptxsan`."""

import sys
from xml.etree import ElementTree

import pytest
from conftest import EXAMPLES, PTXSAN, execute, write

PYTEST = PTXSAN.with_name("pytest")
START = """
    import subprocess, sys, unittest
    import numpy as np, pytest
    from nvrtc_app import check, driver, load, scale

    def overflow():
        scale(load(), np.ones(10, np.float32), 11)
"""


def verdicts(*line):
    """The exit status, and what was said of each test that did not pass."""
    done = execute(*line, "--ptxsan", "-p", "no:cacheprovider", "--junitxml=junit.xml")
    cases = ElementTree.parse("junit.xml").iter("testcase")
    return done.returncode, {case.get("name"): "".join(f"{one.tag}: {one.text}" for one in case) for case in cases}


@pytest.mark.parametrize(
    "line",
    [[PYTEST], [sys.executable, "-m", "pytest", "-s"], [PTXSAN, "run", "--", PYTEST], [PYTEST, "-n", "2"]],
    ids=["plain", "module", "under-run", "xdist"],
)
def test_the_example(line):
    status, said = verdicts(*line, EXAMPLES / "test_scale.py")
    assert status == 1
    report = said.pop("test_one_too_many")
    assert report.startswith("failure: error: out-of-bounds read") and "in test_one_too_many" in report
    assert said == {"test_whole_array": "", "test_half": ""}


def test_each_finding_goes_to_the_test_that_caused_it():
    body = """
    @pytest.mark.parametrize("time", [1, 2])
    def test_same_bug(time):
        overflow()

    def test_not_waited_for():
        kernel, args = load(), np.array([int(check(driver.cuMemAlloc(4))), 2], np.uint64)
        pointers = np.array([args.ctypes.data, args.ctypes.data + 8], np.uint64)
        check(driver.cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, 0, pointers.ctypes.data, 0))

    def test_clean():
        load()

    def test_in_a_child():
        subprocess.run([sys.executable, "-m", "nvrtc_app", "--bug"])

    def test_then_skipped():
        overflow()
        pytest.skip()

    @pytest.fixture
    def bad_end():
        yield
        overflow()

    def test_in_a_fixture(bad_end):
        pass

    class Old(unittest.TestCase):
        def test_also_wrong(self):
            overflow()
            self.assertEqual(1, 2)
    """
    status, said = verdicts(PYTEST, write(START + body, "test_app.py"))
    assert (status, said.pop("test_clean"), len(said)) == (1, "", 7)
    assert said.pop("test_in_a_fixture").startswith("error: error: out-of-bounds")
    assert all(text.startswith("failure: error: out-of-bounds") for text in said.values())
    assert "1 != 2" in said["test_also_wrong"]


@pytest.mark.parametrize("line", [[PYTEST], [PTXSAN, "run", "--", PYTEST]])
def test_leaks_and_expected_failures_do_not_fail_the_run(line):
    body = """
    def test_leak():
        load()
        check(driver.cuMemAlloc(4))

    @pytest.mark.xfail(strict=True)
    def test_known():
        overflow()
    """
    status, said = verdicts(*line, write(START + body, "test_app.py"))
    assert (status, said["test_leak"], said["test_known"][:7]) == (0, "", "skipped")


def test_a_finding_outside_any_test_fails_only_the_run():
    done = execute(PYTEST, "--ptxsan", write(START + "    overflow()\n    def test_nothing(): pass", "test_app.py"))
    assert done.returncode == 1 and "1 passed" in done.stdout and "error: out-of-bounds" in done.stderr


def test_nothing_is_lost_when_a_refusal_ends_the_session():
    body = """
    def test_bug():
        overflow()

    def test_needs_a_gpu():
        import ctypes
        ctypes.CDLL(None).cuGetExportTable(None, None)
    """
    done = execute(PYTEST, "--ptxsan", write(START + body, "test_app.py"))
    assert (done.returncode, "error: out-of-bounds" in done.stderr, "ptxsan: 2 errors" in done.stderr) == (
        2,
        True,
        True,
    )


def test_pytests_own_status_stands():
    assert verdicts(PYTEST, write("def test_no_cuda(): pass", "test_app.py")) == (0, {"test_no_cuda": ""})
    assert verdicts(PYTEST, "-k", "none") == (5, {})


def test_a_program_that_calls_pytest_is_not_run_twice():
    done = execute(sys.executable, "-c", "import pytest; print('once'); exit(pytest.main(['--ptxsan']))")
    assert (done.returncode, done.stdout) == (4, "once\n") and "must be started by `ptxsan run`" in done.stderr
