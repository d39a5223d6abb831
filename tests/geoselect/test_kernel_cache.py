import os
import shutil
import subprocess
import sys
from pathlib import Path

import geoselect

ENTRY = """
from geoselect.kernels.cpu.compiled import serial
from geoselect.kernels.cpu.helper import number

@serial
def entry():
    return number()
"""
HELPER = "from geoselect.kernels.cpu.compiled import inlined\n@inlined\ndef number():\n    return {}\n"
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
