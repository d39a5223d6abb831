import numpy as np
import pytest

import pipelines
from pipelines import UserError
from pipelines.base import storage
from pipelines.data import coding
from pipelines.data.reading import text
from pipelines.tasks.contract import Worker
from pipelines.tasks.link import TASK
from pipelines.tasks.link.data import code_graph
from pipelines.tasks.link.reading import open_splits


def folder_of(path, **files):
    path.mkdir(exist_ok=True)
    for split, content in files.items():
        (path / f"{split}.txt").write_text(content.replace(" ", "\t"))
    return path


def coded(path, **values):
    settings = TASK.settings(**values)
    return code_graph(open_splits(storage.locate(path), settings), settings)[0]


def prepared(path, settings):
    out = storage.locate(f"{path}-prepared")
    summary = TASK.prepare(storage.locate(path), settings, out)
    return TASK.load(out, Worker()), summary


def trained(data, settings):
    training = TASK.start(data, settings, Worker())
    list(training.epochs())
    return training


@pytest.mark.parametrize(
    ("content", "triples", "entities"),
    [
        ("NA near null\nnan near None", 2, 4),
        ("777 r 8\n" * 60_000 + "7771 r x", 2, 4),
    ],
    ids=["R1", "R3"],
)
def test_ids_are_counted_as_spelled(tmp_path, content, triples, entities):
    counts = pipelines.inspect("link", folder_of(tmp_path, graph=content) / "graph.txt").counts
    assert (counts["train"], counts["entities"]) == (triples, entities)


def test_r5_an_empty_validation_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"valid.txt, line 1: the file is empty; expected rows of head, relation, tail"):
        pipelines.inspect("link", folder_of(tmp_path, train="a r b", valid="", test="b r a"))


def test_r6_duplicates_are_dropped_and_leaks_warned_of(tmp_path):
    summary = pipelines.inspect("link", folder_of(tmp_path, train="a r b\na r b\nb r c", test="b r c"))
    assert (summary.counts["train"], summary.counts["test"]) == (2, 1)
    assert "3 read, 1 duplicate, 2 kept" in summary.warnings[0]
    assert summary.warnings[1].startswith("1 test triple is also in train")


def test_l1_triples_with_an_unseen_entity_are_ranked(ray_instance, tmp_path):
    settings = TASK.settings(pool="E4", epochs=1)
    data, summary = prepared(folder_of(tmp_path / "g", train="a r b\nb r c", test="a r c\na r z\nz r b"), settings)
    assert summary.warnings[0].startswith("1 unseen entity")
    training = trained(data, settings)
    evaluation = TASK.answers(training.model(), settings).evaluate("test")
    assert sum(row["count"] for row in evaluation.breakdowns["direction"]) == 6
    assert evaluation.breakdowns["entity_frequency"][0]["count"] == 2
    assert evaluation.metrics == training.test()


def test_l6_the_test_file_changes_no_weight(ray_instance, tmp_path):
    settings = TASK.settings(pool="D4+P4", k=1, epochs=2)
    train = "".join(f"e{i} r{i % 2} e{(i * 7 + 1) % 30}\n" for i in range(30))
    weights = []
    for name, test in (("one", "a r0 e1\ne2 r1 e9"), ("two", "e5 r1 e6\ne3 r0 e29\ne8 r1 a")):
        data, _ = prepared(folder_of(tmp_path / name, train=train, test=test), settings)
        weights.append(trained(data, settings).model().arrays)
    for name, array in weights[0].items():
        np.testing.assert_array_equal(array, weights[1][name])


def test_codes_and_splits_depend_on_neither_row_order_nor_blocks_nor_ray(ray_instance, tmp_path, monkeypatch):
    file, _ = TASK.demo(tmp_path)
    plain = coded(file)
    lines = np.random.default_rng(0).permutation(file.read_text().splitlines(keepends=True))
    (tmp_path / "parts").mkdir()
    for part in range(3):
        (tmp_path / "parts" / f"part-{part}.tsv").write_text("".join(lines[part::3]))
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    for other in (coded(tmp_path / "parts"), prepared(tmp_path / "parts", TASK.settings())[0]):
        assert other.ids == plain.ids
        for split, rows in plain.splits.items():
            np.testing.assert_array_equal(rows, other.splits[split])


def test_a_single_file_is_split_whole_with_every_entity_left_in_training(tmp_path):
    file, _ = TASK.demo(tmp_path)
    graph, lines = coded(file), file.read_text().splitlines()
    entities, relations = (graph.ids[name].to_pylist() for name in ("entities", "relations"))
    spelled = [f"{entities[h]}\t{relations[r]}\t{entities[t]}" for h, r, t in graph.joined(list(graph.splits))]
    assert sorted(spelled) == sorted(lines)
    # A pair of mirrors may not fit the last place.
    assert all(0 <= len(lines) // 10 - len(graph.splits[split]) <= 1 for split in ("valid", "test"))
    assert graph.seen("entities").all()
    assert len(coded(file, holdout_limit=7, mirrors="apart").splits["test"]) == 7
    assert not np.array_equal(coded(file, split_seed=1).splits["test"], graph.splits["test"])
    np.testing.assert_array_equal(coded(file, seed=1).splits["test"], graph.splits["test"])


def test_data_or_a_model_past_the_memory_is_refused(tmp_path, monkeypatch):
    file, _ = TASK.demo(tmp_path)
    summary = pipelines.inspect("link", file)
    summary.counts["entities"] = 10**11
    with pytest.raises(UserError, match="set a smaller pool"):
        TASK.check(TASK.settings(), summary)
    summary.counts.update(entities=5_000_000, train=50_000_000)
    monkeypatch.setattr("pipelines.tasks.retrieval.schemes.machine_memory", lambda: 8e9)
    monkeypatch.setattr("pipelines.tasks.retrieval.schemes._require_disk", lambda *_: None)
    TASK.check(TASK.settings(pool="D16+E16"), summary)
    with pytest.raises(UserError, match=r"need 9\.7 GB .* or scheme=auto"):
        TASK.check(TASK.settings(pool="D16+E16", scheme="exact"), summary)
    monkeypatch.setattr(coding, "machine_memory", lambda: 1000)
    with pytest.raises(UserError, match="use a larger machine"):
        pipelines.inspect("link", file)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("wn18rr", (40_943, 11, 86_835, 3_034, 3_134)), ("fb15k-237", (14_541, 237, 272_115, 17_535, 20_466))],
)
def test_public_graphs_have_their_published_counts(data_dir, name, counts):
    assert tuple(pipelines.inspect("link", data_dir / name).counts.values())[:5] == counts
