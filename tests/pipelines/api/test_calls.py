import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import pipelines
from pipelines.data.frames import as_file

PAIRS = pd.DataFrame({"User": [7, 7, 9, 9], "Movie": [0, 1, 1, 3]})


@pytest.mark.parametrize(
    "data",
    [
        PAIRS,
        PAIRS.set_index("User"),
        PAIRS.astype("category"),
        PAIRS.astype(float).set_axis([10, 20, 30, 40]),
        PAIRS.to_numpy(),
        pa.Table.from_pandas(PAIRS),
        pa.RecordBatch.from_pandas(PAIRS[["Movie", "User"]]),
        PAIRS.assign(notes=[{}] * 4, flags=pd.arrays.SparseArray([0] * 4)),
        [(7, 0), ("7", "1"), (9, 1), (9, 3)],
        scipy.sparse.csr_matrix(([1, 5, 2, 0, 1], ([7, 7, 9, 9, 9], [0, 1, 1, 2, 3]))),
    ],
    ids=["frame", "index", "categories", "floats", "array", "arrow", "batch", "odd-columns", "rows", "sparse"],
)
def test_data_in_memory_is_understood_in_any_form(data):
    counts = pipelines.inspect("rank", data).counts
    assert (counts["users"], counts["items"], counts["interactions"]) == (2, 3, 4)


def test_a_sparse_array_keeps_its_indices_as_ids():
    with as_file(scipy.sparse.csr_array(np.array([[0, 2], [0, 0], [3, 0]])), "data") as path:
        assert pd.read_parquet(path).values.tolist() == [[0, 1, 2], [2, 0, 3]]


def test_a_mistake_in_a_frame_is_named_by_its_row():
    with pytest.raises(pipelines.UserError, match=r"^data, row 2: the item is empty"):
        pipelines.inspect("rank", pd.DataFrame({"user": ["a", "b"], "item": ["x", None]}))
    with pytest.raises(pipelines.UserError, match="give a path, a DataFrame"):
        pipelines.inspect("rank", 7)


def test_a_wide_array_is_a_matrix():
    counts = pipelines.inspect("rank", np.eye(50) + np.eye(50, k=1)).counts
    assert (counts["users"], counts["items"], counts["interactions"]) == (50, 50, 99)


def test_a_search_on_a_frame_answers_under_its_ids(trials_in_process, tmp_path):
    pairs = pd.DataFrame([(f"u{user}", f"{user % 2}-{item}") for user in range(20) for item in range(10)])
    pairs = pairs[:-1].set_axis(["user", "item"], axis=1)
    run = pipelines.search("rank", pairs, out=tmp_path, settings={"model": "ease"}, trials=2, seeds=1)
    assert run.results()["reg"].nunique() == 2
    assert pipelines.predict(run, ["u19"], top=1)["item"].tolist() == ["1-9"]


def test_every_public_name_exists_and_importing_the_package_loads_nothing_heavy():
    assert all(getattr(pipelines, name) for name in pipelines.__all__)
    program = "import sys, pipelines; assert not {'ray', 'torch', 'pandas', 'pyarrow'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
