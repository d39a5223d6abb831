import os
import shutil
import subprocess
import sys
from pathlib import Path

import geoselect
from pipelines.cluster.jobs import KEEP_KERNELS

ASK = """
import numpy as np
from geoselect.kernels.cpu import ranks
ranks.leads(np.ones((1, 1)), np.ones(1))
print(ranks.__file__, len(ranks.leads.stats.cache_hits))
"""


def test_a_later_job_finds_the_kernels_of_an_earlier_one(tmp_path):
    def hits_in(job):
        shutil.copytree(
            Path(geoselect.__file__).parent, job / "geoselect", ignore=shutil.ignore_patterns("__pycache__")
        )
        variables = os.environ | KEEP_KERNELS | {"GEOSWIFT_CACHE": str(tmp_path / "node"), "NUMBA_CACHE_DIR": ""}
        file, hits = subprocess.check_output([sys.executable, "-c", ASK], cwd=job, env=variables, text=True).split()
        assert Path(file).is_relative_to(job)
        return hits

    assert [hits_in(tmp_path / name) for name in ("first", "second")] == ["0", "1"]
