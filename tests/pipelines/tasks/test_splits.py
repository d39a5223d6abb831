"""The splits that we draw give nothing away: not a fact's mirror, and not the future. Nor does an update's."""

import numpy as np
import pandas as pd
import pytest

from pipelines import UserError
from pipelines.base import storage
from pipelines.data import buckets
from pipelines.tasks.contract import Request, Trained, Worker
from pipelines.tasks.registry import get_task
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.cores import core_of

LINK, RANK = get_task("link"), get_task("rank")
ENDS = ["head", "relation", "tail"]
QUICK = {"model": "complex", "pool": "E2", "loss": "cross_entropy", "epochs": 1}


class Made:
    """Prepares, trains and updates without a run folder."""

    def __init__(self, task, folder, rows, parent=None, **values):
        self.task, self.values, self.settings = task, values, task.settings(**values)
        self.folder = folder / str(len(list(folder.iterdir())))
        self.folder.mkdir()
        rows.to_csv(self.folder / "rows.csv", index=False)
        given = storage.locate(self.folder / "rows.csv"), self.settings, storage.locate(self.folder / "prepared")
        self.summary = task.prepare_update(parent, *given) if parent else task.prepare(*given)
        self.data = task.load(given[2], Worker())

    def training(self):
        list((training := self.task.start(self.data, self.settings, Worker())).epochs())
        return training

    def answers(self):
        return self.task.answers(self.training().model(), self.settings)

    def updated(self, rows):
        parent = Trained(self.training().model(), self.settings)
        return Made(self.task, self.folder.parent, rows, parent, **self.values)

    def rows(self):
        """With each one's `place` among the splits, and any `time`."""
        table, order = self.data.by_ids(self.data.joined(SPLITS))
        places = np.repeat(range(3), [len(self.data.splits[split]) for split in SPLITS])
        details = {} if self.data.details is None else {"time": self.data.details["time"].to_numpy()[order]}
        return table.to_pandas().assign(place=places[order], **details)


def random_facts(relation="r", seed=0):
    ends = np.unique(np.sort(np.random.default_rng(seed).integers(100, size=(500, 2))), axis=0)
    return pd.DataFrame([(f"e{one}", relation, f"e{other}") for one, other in ends if one != other], columns=ENDS)


def mirrored(facts, relation):
    return facts.assign(head=facts["tail"], relation=relation, tail=facts["head"])


def parted_pairs(rows):
    """How many pairs of entities have triples in more than one split."""
    return (
        rows.place.groupby([rows[["head", "tail"]].min(axis=1), rows[["head", "tail"]].max(axis=1)]).nunique() > 1
    ).sum()


@pytest.mark.parametrize("inverse", ["r", "unrelated name"])
def test_a_random_mirrored_graph_scores_at_chance(tmp_path, inverse):
    rows = pd.concat([facts := random_facts(), mirrored(facts, inverse)])
    values = {"model": "complex", "pool": "E64", "loss": "cross_entropy", "lr": 0.1, "epochs": 10, "refit": False}
    together, apart = (Made(LINK, tmp_path, rows, mirrors=how, **values) for how in ("together", "apart"))
    assert together.training().test()["mrr"] < 0.1 < 0.4 < apart.training().test()["mrr"]
    assert parted_pairs(together.rows()) == 0
    assert len(rows) // 10 - 1 <= together.summary.counts["test"] <= len(rows) // 10


def test_mirrors_are_found_in_part_of_a_relation_and_across_buckets_but_not_by_accident(tmp_path, monkeypatch):
    facts = random_facts("child of")
    rows = pd.concat([facts, mirrored(facts[::2], "parent of"), mirrored(facts[::6], "mother of")])
    whole = Made(LINK, tmp_path, rows).rows()
    assert parted_pairs(whole) == 0
    monkeypatch.setattr(buckets, "PART_ROWS", 200)
    pd.testing.assert_frame_equal(Made(LINK, tmp_path, rows).rows(), whole)

    unrelated = pd.concat([facts, mirrored(random_facts(seed=1), "knows")])
    together, apart = (Made(LINK, tmp_path, unrelated, mirrors=how).rows() for how in ("together", "apart"))
    assert parted_pairs(apart) > 0
    pd.testing.assert_frame_equal(together, apart)


def test_a_dense_graph_keeps_its_shares_and_trains_on_every_id(tmp_path, data_dir):
    rows = pd.concat(pd.read_csv(data_dir / "umls" / f"{split}.txt", sep="\t", names=ENDS) for split in SPLITS)
    made = Made(LINK, tmp_path, rows)
    assert all(640 <= made.summary.counts[split] <= 652 for split in SPLITS[1:])
    assert made.data.seen("entities").all()
    assert made.data.seen("relations").all()
    assert made.rows().query("place == 2").relation.nunique() >= 30
    assert parted_pairs(made.rows()) > 200


def test_an_update_and_a_races_core_keep_mirrors_together(tmp_path):
    facts = random_facts()
    old = Made(LINK, tmp_path, facts[:400], **QUICK)
    new = old.updated(pd.concat([facts[400:], mirrored(facts, "inverse")]))
    assert parted_pairs(new.rows()) == 0
    assert len(old.rows().merge(new.rows())) == 400
    core = core_of(new.data, 1.0)
    train, valid = ({frozenset(row[::2]) for row in core.splits[split].tolist()} for split in SPLITS[:2])
    assert valid
    assert not train & valid


def test_an_update_holds_out_no_newcomers_only_row(tmp_path):
    old = Made(LINK, tmp_path, random_facts(), **QUICK)
    new = old.updated(pd.DataFrame([(f"new {n}", "r", f"e{n % 7}") for n in range(40)], columns=ENDS))
    assert (new.summary.counts["added_train"], new.summary.counts["unseen_entities"]) == (40, 0)


def test_an_update_may_hold_nothing_but_false_triples(tmp_path):
    old = Made(LINK, tmp_path, facts := random_facts(), **QUICK)
    new = old.updated(mirrored(facts[:5], "r").assign(label=0))
    assert (new.summary.counts["added_false_triples"], len(new.data.aside)) == (5, 5)
    pd.testing.assert_frame_equal(new.rows(), old.rows())


def log(users=range(60), times=range(10), start=lambda user: 0):
    rows = [(f"u{user}", f"i{t // 4}-{(user + t) % 4}", start(user) + t) for user in users for t in times]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


@pytest.mark.parametrize(
    ("rows", "drawn_by", "said"),
    [
        (log(), "moment", "as the latest of all (split=moment)."),
        (log().drop(columns="time"), "random", "(split=random, split_seed=0)."),
        (log().assign(time=5), "random", "since all pairs have one time."),
        (log(start=lambda user: 20 * user), "time", "train would know only 0 of the 12 users in test."),
        (log().assign(time=lambda rows: rows.time // 5), "time", "too many pairs have equal times"),
    ],
    ids=["timed", "untimed", "one time", "no known user", "two times"],
)
def test_a_timed_log_is_split_by_time_as_far_as_its_times_allow(tmp_path, monkeypatch, rows, drawn_by, said):
    monkeypatch.setattr(buckets, "PART_ROWS", 250)
    made = Made(RANK, tmp_path, rows)
    assert made.data.drawn_by == drawn_by
    assert any(said in note for note in made.summary.notes)
    assert (made.data.details is None) == (drawn_by == "random")
    pd.testing.assert_frame_equal(made.rows(), Made(RANK, tmp_path, rows, split=drawn_by).rows())
    assert [made.summary.counts[split] for split in SPLITS] == [420, 60, 120]


def test_the_figures_are_of_known_users_and_those_of_newcomers_stand_apart(tmp_path):
    early = pd.DataFrame({"user": [f"u{n}" for n in range(40)] * 2, "item": ["old"] * 70 + ["fresh"] * 10})
    early = early.assign(item=early.item.where(early.index >= 40, "first"), time=range(80))
    late = [(f"u{n}", "fresh", 100 + n) for n in range(10)] + [(f"new{n}", "fresh", 200 + n) for n in range(10)]
    rows = pd.concat([early, pd.DataFrame(late, columns=early.columns)])
    values = {"model": "popularity", "split": "moment", "valid_share": 0}
    made = Made(RANK, tmp_path, rows, **values)
    evaluation = made.answers().evaluate("test")
    assert evaluation.metrics == made.training().test()
    assert {line["group"]: (line["users"], line["map"]) for line in evaluation.breakdowns["audience"]} == {
        "known users: the model": (10, 1),
        "known users: popularity": (10, 1),
        "known users: recent popularity": (10, 1),
        "newcomers: popularity": (10, pytest.approx(1 / 3)),
        "newcomers: recent popularity": (10, 1),
    }
    assert Made(RANK, tmp_path, rows, newcomers="counted", **values).training().test()["map"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("split", ["auto", "time"])
@pytest.mark.parametrize(
    "additions",
    [log(range(30, 70), range(10, 14)), log(range(60, 300), range(4)), log(times=[20]).drop(columns="time")],
    ids=["later", "backdated", "untimed"],
)
def test_an_update_of_a_split_by_time_trains_on_nothing_after_what_it_holds_out(tmp_path, split, additions):
    old = Made(RANK, tmp_path, log(), model="popularity", split=split)
    if split == "time" and "time" not in additions:
        with pytest.raises(UserError, match="no 'time' column"):
            old.updated(additions)
        return
    rows = old.updated(additions).rows()
    assert len(rows) == 600 + len(additions)
    assert set(rows.place) == {0, 1, 2}
    for _, scope in rows.groupby("user") if split == "time" else [(None, rows)]:
        assert scope.sort_values(["time", "place"]).place.is_monotonic_increasing
        assert scope.place.min() == 0
    both = old.rows().merge(rows, on=["user", "item"])
    assert (both.place_y <= both.place_x).all()


def recommended(answers, folder, user):
    (folder / "users.csv").write_text(f"user\n{user}\n")
    request = Request(storage.locate(folder / "users.csv"), top=100)
    return set(answers.predict(answers.questions(request).rows, request)["item"].to_pylist())


def test_a_races_core_of_a_timed_log_holds_out_each_users_latest(tmp_path):
    core = core_of(Made(RANK, tmp_path, log()).data, 1.0)
    assert core.trained_detail("time").max() < core.details["time"].to_numpy()[len(core.trained) :].min()


def test_by_default_a_user_is_recommended_nothing_of_their_file_and_an_update_serves_its_newcomers(tmp_path):
    rows = log().assign(rating=lambda rows: 5 - 4 * (rows.index % 7 == 0))
    made = Made(RANK, tmp_path, rows, model="neighbours")
    answers = made.answers()
    for user, items in rows[:100].groupby("user").item:
        assert recommended(answers, tmp_path, user) == set(rows.item) - set(items)
    answers = made.updated(pd.DataFrame([("late", "i0-0", 99, 5)], columns=rows.columns)).answers()
    assert recommended(answers, tmp_path, "late") == set(rows.item) - {"i0-0"}
    assert "late" in answers.questions(Request()).rows["user"].to_pylist()


def test_no_dislike_is_forgotten_or_recommended_whenever_it_and_its_ids_come(tmp_path):
    def rated(*rows):
        return pd.DataFrame(rows, columns=["user", "item", "rating"])

    likes = log().drop(columns="time").assign(rating=5)
    made = Made(RANK, tmp_path, pd.concat([likes, rated(("grump", "i0-0", 1), ("u1", "later", 1))]), model="popularity")
    items = set(likes.item)
    assert recommended(made.answers(), tmp_path, "grump") == items - {"i0-0"}

    made = made.updated(rated(("grump", "i0-1", 1), ("u0", "i2-2", 2)))
    assert (made.summary.counts["added_dislikes"], made.summary.counts["added_train"]) == (2, 0)
    with pytest.raises(UserError, match="already holds every row"):
        made.updated(rated(("grump", "i0-1", 1)))

    made = made.updated(rated(("grump", "later", 5), ("u2", "later", 5), ("u0", "i2-3", 1)))
    answers = made.answers()
    assert Coded.of_model(made.training().model(), RANK.schema).uncoded_aside is None
    assert recommended(answers, tmp_path, "grump") == items - {"i0-0", "i0-1"}
    assert recommended(answers, tmp_path, "u0") == {"later"}
    assert "later" not in recommended(answers, tmp_path, "u1")
