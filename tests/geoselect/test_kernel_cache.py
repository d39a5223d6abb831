import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import geoselect
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded

ENTRY = """
from geoselect.kernels.cpu.compiled import serial
from geoselect.kernels.cpu.helper import number

@serial
def entry():
    return number()
"""
HELPER = "from geoselect.kernels.cpu.compiled import inlined\n@inlined\ndef number():\n    return {}\n"
SLOW = """
import os, pathlib, time
from geoselect.kernels.cpu.compiled import serial

@serial
def entry():
    return 1

pathlib.Path(f"{os.getpid()}.ready").touch()
while len(list(pathlib.Path().glob("*.ready"))) < 2:
    time.sleep(0.001)
entry()
print(len(entry.stats.cache_hits))
"""
ASK = "from geoselect.kernels.cpu.entry import entry; print(entry(), len(entry.stats.cache_hits))"


def test_a_cached_kernel_is_compiled_again_after_its_helper_was_edited(tmp_path):
    copy = tmp_path / "geoselect"
    shutil.copytree(Path(geoselect.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "kernels/cpu/entry.py").write_text(ENTRY)

    def value_and_hits(number):
        (copy / "kernels/cpu/helper.py").write_text(HELPER.format(number))
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
        return subprocess.check_output([sys.executable, "-c", ASK], **options).split()

    assert [value_and_hits(number) for number in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]


def test_processes_that_want_a_kernel_at_once_compile_it_once(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", "import slow"], **options) for _ in range(2)]
    assert sorted(each.communicate()[0].split() for each in both) == [["0"], ["1"]]


def test_every_part_runs_once_and_a_failure_on_a_thread_is_raised():
    counts = np.zeros(5, np.int64)
    count_parts(counts, 1, 5)
    assert counts.tolist() == [5] * 5
    with pytest.raises(MemoryError):
        count_parts(counts, 1 << 58, 5)


@threaded
def count_parts(counts, room, part, parts):
    if part == EVERY:
        return in_parts(this_call(), parts)
    counts[part] += parts + int(np.zeros(room)[room // 2])
