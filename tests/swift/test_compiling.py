import os
import shutil
import subprocess
import sys
from pathlib import Path

import swift

PROBE = """
from swift.kernels.cpu.compiling import compiled
from swift.kernels.cpu.probe_helper import answer

@compiled
def probe():
    return answer()
"""
HELPER = """
from swift.kernels.cpu.compiling import helper

@helper
def answer():
    return {}
"""
ASK = "from swift.kernels.cpu.probe import probe; print(probe(), len(probe.stats.cache_hits))"


def test_a_kernel_is_cached_until_a_helper_in_another_file_changes(tmp_path):
    shutil.copytree(Path(swift.__file__).parent, tmp_path / "swift", ignore=shutil.ignore_patterns("__pycache__"))
    # With these empty, a process need not import the rest of the library.
    for package in ("swift", "swift/kernels"):
        (tmp_path / package / "__init__.py").write_text("")
    (tmp_path / "swift/kernels/cpu/probe.py").write_text(PROBE)

    def answer_and_hits(number):
        (tmp_path / "swift/kernels/cpu/probe_helper.py").write_text(HELPER.format(number))
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", "-c", ASK], cwd=tmp_path, env=env, text=True).split()

    assert [answer_and_hits(number) for number in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
