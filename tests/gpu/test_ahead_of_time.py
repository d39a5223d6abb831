"""The kernels compile for an H100, which needs none. `python -m tests.gpu.ahead_of_time 80` does that for an A100."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]
SHARED_BYTES = 48 << 10
"""What a block gets on any CUDA device without asking. sm_80 allows 163 KiB, and sm_90 227."""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    switches = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    command = [sys.executable, "-m", "tests.gpu.ahead_of_time", "90"]
    done = subprocess.run(command, env=os.environ | switches, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_kernel_compiles_within_shared_memory(compiled):
    sources = "".join(file.read_text() for file in ROOT.glob("*/kernels/gpu/*.py"))
    own = compiled["first"] + compiled["widest"]
    assert {each["name"] for each in own} == set(re.findall(r"@_?kernel\ndef (\w+)", sources))
    assert all(each["cubin"] for each in own)
    assert 0 < max(each["shared"] for each in own) <= SHARED_BYTES


def test_trainings_run_the_very_code_that_first_contact_checked(compiled):
    """But for the queries of a space of another width, which are compiled for each power of two."""
    assert compiled["later"] == []
    assert {each["name"] for each in compiled["widest"]} == {"_queries"}
