"""One record of hashes holds on this CPU, on each instruction set that it can run, and on other CPUs under qemu."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from letterpress.model.native.instruction_sets import CHOICE_VARIABLE, CHOSEN, INSTRUCTION_SETS, IS_X86
from letterpress.service.settings import Settings
from tests.harness import ROOT
from tests.model.bits import hashes

RECORDED = json.loads((ROOT / "tests/model/bits.json").read_text())
ARM64_PYTHON = ROOT / ".venv/arm64/python"
COMPILE_EVERY_SET = """
import pathlib, sys
from letterpress.model.backends.machine_code import compile_every_set
print(*compile_every_set(pathlib.Path(sys.argv[1])))
"""


def run(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}  # of the real CPU
    return subprocess.run(command, cwd=ROOT, env=inherited | variables, capture_output=True, text=True)


def assert_prints_the_record(*python, folder, **variables):
    child = run(*python, "-m", "tests.model.bits", folder, **variables)
    assert child.returncode == 0, child.stderr
    assert json.loads(child.stdout) == RECORDED
    return child.stderr


def test_this_cpu_gives_the_recorded_bits():
    assert hashes() == RECORDED


def test_an_unknown_instruction_set_is_refused_with_the_known_ones():
    child = run(sys.executable, "-c", "import letterpress.model.native.instruction_sets", **{CHOICE_VARIABLE: "mmx"})
    assert f"is 'mmx'; it must be one of {', '.join(INSTRUCTION_SETS)}" in child.stderr


def test_the_library_says_that_it_is_compiling_before_it_does(tmp_path):
    command = [sys.executable, "-c", "import letterpress; letterpress.load('shakespeare')"]
    variables = os.environ | {"LETTERPRESS_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True, start_new_session=True) as child:
        first_line = child.stderr.readline()
        os.killpg(child.pid, signal.SIGKILL)
    assert first_line.startswith(f"compiling the kernel for {CHOSEN.name},")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def every_set():
    """A folder of machine code, compiled with Numba's AVX off, as it is under some virtual machines' CPU names."""
    folder = Settings().cache_dir
    child = run(sys.executable, "-c", COMPILE_EVERY_SET, folder, NUMBA_ENABLE_AVX="0")
    assert child.stdout.split() == list(INSTRUCTION_SETS), child.stderr
    return folder


@pytest.mark.slow
@pytest.mark.timeout(1200)
class TestOtherCpus:
    @pytest.mark.parametrize("name", INSTRUCTION_SETS)
    def test_each_instruction_set(self, every_set, name):
        if not INSTRUCTION_SETS[name].runs_here():
            pytest.skip("this CPU cannot run it")
        assert "compiling" not in assert_prints_the_record(sys.executable, folder=every_set, **{CHOICE_VARIABLE: name})

    @pytest.mark.skipif(not IS_X86 or not shutil.which("qemu-x86_64-static"), reason="needs qemu-user-static on x86")
    @pytest.mark.parametrize(
        ("cpu", "name"), [("Nehalem", "sse4"), ("IvyBridge,+avx2,+fma,+bmi1,+bmi2", "avx2")], ids=["old", "virtual"]
    )
    def test_an_emulated_x86_takes_its_set_from_code_that_was_compiled_here(self, every_set, tmp_path, cpu, name):
        """NumPy and the C library choose other code there too."""
        python = "qemu-x86_64-static", "-cpu", cpu, sys.executable
        for archive in every_set.glob("kernel-*.zip"):
            if archive.name.rpartition("-")[0] == f"kernel-{name}":
                shutil.copy(archive, tmp_path)
        assert "compiling" not in assert_prints_the_record(*python, folder=tmp_path)
        refused = run(*python, "-m", "tests.model.bits", tmp_path, **{CHOICE_VARIABLE: "avx512"})
        assert "this CPU cannot run the instruction set avx512" in refused.stderr

    @pytest.mark.skipif(not ARM64_PYTHON.exists(), reason="needs .ci/arm64")
    @pytest.mark.parametrize(("cpu", "name"), [("neoverse-n1", "neon-dotprod"), ("cortex-a72", "neon")])
    def test_an_emulated_arm64(self, tmp_path, cpu, name):
        log = assert_prints_the_record(ARM64_PYTHON, folder=tmp_path, QEMU_CPU=cpu, PYTHONPATH=str(ROOT / "src"))
        assert f"compiling the kernel for {name}," in log
