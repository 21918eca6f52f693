import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES

from bio_ctxscore.kernels import host

OTHERS = [name for name in host.supported_instruction_sets() if name != host.INSTRUCTION_SET]


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", OTHERS)
def test_every_instruction_set_gives_the_same_results(name, ctxscore):
    kernels = python("-m", "pytest", "-qx", Path(__file__).with_name("test_kernels.py"), CTXSCORE_SIMD=name)
    assert kernels.returncode == 0, kernels.stdout
    command = "search", EXAMPLES / "proteins.fa", EXAMPLES / "proteins.fa"
    assert python("-m", "bio_ctxscore", *command, CTXSCORE_SIMD=name).stdout == ctxscore(*command)


@pytest.mark.parametrize(("name", "instruction"), [("avx512vbmi", "vpermb"), ("avx512", "vpshufb")])
def test_the_scan_compiles_for_avx512_on_any_x86(name, instruction, tmp_path):
    if "ssse3" not in host.supported_instruction_sets():
        pytest.skip("not an x86 machine")
    script = (
        "from bio_ctxscore.kernels.scan import scan\n"
        "scan.compile('(i1[:, ::1], u1[:, ::1], i8[::1], i8, i8)')\n"
        "print(scan.inspect_asm(scan.signatures[0]))"
    )
    cpu = {"NUMBA_CPU_NAME": "icelake-server", "NUMBA_CPU_FEATURES": "+avx512bw,+avx512vbmi"}
    result = python("-c", script, CTXSCORE_SIMD=name, NUMBA_CACHE_DIR=str(tmp_path), **cpu)
    assert any(instruction in line and "zmm" in line for line in result.stdout.splitlines()), result.stderr


def test_an_unknown_instruction_set_is_refused():
    result = python("-m", "bio_ctxscore", "align", *[EXAMPLES / "query.fa"] * 2, CTXSCORE_SIMD="mmx")
    assert result.returncode == 2
    assert "generic" in result.stderr


def test_importing_the_package_loads_no_library():
    script = "import sys, bio_ctxscore; print({'Bio', 'numba', 'pyhmmer', 'skbio'} & set(sys.modules))"
    assert python("-c", script).stdout == "set()\n"
