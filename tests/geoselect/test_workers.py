"""Several workers, through torch.distributed alone."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch.distributed as dist

from geoselect import Graph, Interactions, LinkSettings, LinkTraining, RankSettings, RankTraining


def trained(distributed):
    rng = np.random.default_rng(0)
    triples, pairs = rng.integers([30, 3, 30], size=(200, 3)), rng.integers(30, size=(200, 2))
    graph, data = Graph(30, 3, triples[20:], triples[:20]), Interactions(30, 30, pairs[20:], pairs[:20])
    common = {"pool": "D4+P4+E4", "epochs": 2, "init_scale": 0.1, "lr": 0.003}
    link = {**common, "batch_size": 30, "negatives": 7}
    trainings = {
        "gated": LinkTraining(graph, LinkSettings(**link, k=2, share=10), distributed=distributed),
        "idle": LinkTraining(graph, LinkSettings(**link, share=30), distributed=distributed),
        "own": LinkTraining(graph, LinkSettings(**link, share=1, hard_negatives=2), distributed=distributed),
        "noisy": LinkTraining(graph, LinkSettings(**link, share=10, model="paper"), distributed=distributed),
        "softmax": RankTraining(data, RankSettings(**common, batch_size=5, candidates=9), distributed=distributed),
        "smoothed": RankTraining(
            Interactions(300, 30, rng.integers([300, 30], size=(900, 2)), pairs),
            RankSettings(**common, batch_size=300, candidates=9, smoothing=2, cutoff=3),
            distributed=distributed,
        ),
        "smoothed idly": RankTraining(data, RankSettings(**common, smoothing=1), distributed=distributed),
        "smoothed narrowly": RankTraining(
            data, RankSettings(**common | {"pool": "E1"}, smoothing=1, radius=0), distributed=distributed
        ),
        "hinge": RankTraining(data, RankSettings(**common, batch_size=30, loss="hinge"), distributed=distributed),
    }
    found = {}
    for name, training in trainings.items():
        found |= {f"{name}.{key}": value for key, value in training.fit().arrays().items()}
        # Any worker's state must serve all, in a resume.
        found |= {f"{name}.state.{key}": value for key, value in training.state().items() if key != "best"}
        found[f"{name}.best"] = np.array([training.best.loss, *training.best.valid.values()])
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_workers_end_identical_and_match_one(tmp_path):
    alone = trained(False)
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0", "OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen([sys.executable, __file__, str(tmp_path), str(i)], env=env) for i in range(2)]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (np.load(tmp_path / f"{i}.npz") for i in range(2))
    for name, value in alone.items():
        np.testing.assert_array_equal(first[name], second[name], name)
        if not name.startswith("noisy"):
            np.testing.assert_allclose(first[name], value, atol=1e-4, err_msg=name)


if __name__ == "__main__":
    _, folder, rank = sys.argv
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=int(rank), world_size=2)
    np.savez(f"{folder}/{rank}.npz", **trained(True))
    dist.destroy_process_group()
