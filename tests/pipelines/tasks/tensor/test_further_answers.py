"""Missing cells, context, counts, ranks and unusual samples, through the public calls."""

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import UserError, cli
from pipelines.api.training import train_many
from pipelines.base.storage import locate
from pipelines.tasks.tensor import TASK
from pipelines.tasks.tensor.planning import make_outline
from tests.swift.planted import odd_samples, poisson_rates, rank_counts

pytestmark = pytest.mark.usefixtures("trials_in_process")


def trained(data, out, **given):
    """As `train` would, in this process."""
    (values,) = TASK.plan(given, pipelines.inspect("tensor", data, settings=given))
    return train_many("tensor", data, out=out, grid=[values])


def test_missing_cells_are_filled_in_for_old_samples_and_for_an_updates(tmp_path):
    random = np.random.default_rng(0)
    rates = 20 * poisson_rates(random, 3, (30, 10, 8))
    hidden = random.random(rates.shape) < 0.3
    counts = np.ma.masked_array(random.poisson(rates), hidden)
    assert pipelines.inspect("tensor", counts).counts["missing"] == hidden.sum()
    run = trained(counts[:25], tmp_path / "run", model="swift", rank=3)
    assert (run.best()["blur"], run.best()["lam"]) == (1, 0.15)
    with pytest.raises(UserError, match="the mode1 '25' was not fitted"):
        pipelines.predict(run, np.argwhere(hidden), ask="cells")
    run = pipelines.update(run, counts, out=tmp_path / "updated")
    filled = pipelines.predict(run, np.argwhere(hidden), ask="cells")
    assert list(filled) == ["mode1", "mode2", "mode3", "expected"]
    assert np.abs(filled.expected - rates[hidden]).sum() < 0.1 * rates[hidden].sum()


def test_in_a_full_tensor_held_out_cells_are_hidden_and_so_are_as_many_of_the_zeros(tmp_path):
    np.save(tmp_path / "counts.npy", counts := rank_counts(0, 3))
    outline, (fitted,), _ = make_outline(locate(tmp_path / "counts.npy"), TASK.settings())
    held, values = sum(cells.nnz for cells in outline.splits.held.values()), counts[tuple(fitted.missing.T)]
    assert np.count_nonzero(values) == held
    assert (values == 0).sum() / (counts == 0).sum() == pytest.approx(held / np.count_nonzero(counts), abs=0.001)


def test_unusual_samples_come_with_the_cells_behind_them(tmp_path):
    counts, odd = odd_samples(102)
    found = pipelines.predict(trained(counts, tmp_path, rank=4, holdout=0), counts, ask="unusual", top=2)
    assert list(found) == ["sample", "score", "rank", "mode2", "mode3", "value", "expected", "surprise"]
    assert odd[found.query("rank == 1").nlargest(3, "score")["sample"].astype(int)].all()
    np.testing.assert_equal(
        counts[tuple(found[["sample", "mode2", "mode3"]].astype(int).to_numpy().T)], found.value.to_numpy()
    )


def test_the_command_suggests_the_planted_rank_and_plots_it(tmp_path, capsys):
    np.save(tmp_path / "counts.npy", rank_counts(100, 2))
    options = ["--rank=1", "--rank=2", "--rank=4", f"--out={tmp_path}/ranks.html"]
    assert cli.run(["ranks", str(tmp_path / "counts.npy"), *options]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if "True" in line] == ["2"]
    assert "Rank 2 is the lowest" in (tmp_path / "ranks.html").read_text(encoding="utf-8")


def baskets(samples, words, seed):
    """Each sample has so many of the 200 words of its topic."""
    random = np.random.default_rng(seed)
    rows = [
        (f"s{s}", f"w{s % 3}-{w}", f"t{s % 3}")
        for s in range(samples)
        for w in random.choice(200, words, replace=False)
    ]
    return pd.DataFrame(rows, columns=["sample", "word", "label"])


def test_a_context_teaches_a_cost_that_scarce_data_cannot_and_a_useless_one_is_named(tmp_path):
    baskets(90, 4, 0).to_csv(data := tmp_path / "scarce.csv", index=False)
    baskets(150, 60, 1)[["sample", "word"]].to_csv(tmp_path / "more.csv", index=False)
    taught, alone = (
        trained(data, tmp_path / str(len(own)), rank=3, folds=3, **own) for own in ({"context": "more.csv"}, {})
    )
    assert taught.best()["cost"] == "none,embeddings"
    assert taught.best()["valid_accuracy"] > alone.best()["valid_accuracy"] + 0.1

    words = pd.read_csv(data).word.unique()
    pd.DataFrame(np.random.default_rng(0).random((len(words), 5)), words).to_csv(tmp_path / "noise.csv", header=False)
    for settings, doubted in (({"context": "more.csv"}, False), ({"embeddings": "word=noise.csv"}, True)):
        assert (
            any("no information" in each for each in pipelines.inspect("tensor", data, settings=settings).warnings)
            == doubted
        )


def test_a_side_table_gives_a_mode_its_costs(tmp_path):
    baskets(90, 4, 0).to_csv(data := tmp_path / "scarce.csv", index=False)
    texts = {f"w{topic}-{w}": f"a {name}" for topic, name in enumerate(("drug", "fever", "scan")) for w in range(200)}
    pd.Series(texts, name="text").rename_axis("word").to_csv(tmp_path / "words.csv")
    run = trained(data, tmp_path / "run", rank=3, folds=3, features="word=words.csv", encoder="tfidf")
    assert run.best()["cost"] == "none,embeddings"
    assert run.best()["valid_accuracy"] > 0.7
    with pytest.raises(UserError, match="features names the mode 'drug'"):
        pipelines.inspect("tensor", data, settings={"features": "drug", "encoder": "tfidf"})


def test_counts_tell_the_classifier_what_the_components_pass_over(tmp_path):
    rows = baskets(120, 30, 0).assign(label=lambda own: np.where(own["sample"].str[1:].astype(int) % 2, "odd", "even"))
    marks = rows[rows.label == "odd"].drop_duplicates("sample").assign(word="marker")
    rows = pd.concat([rows, marks])
    both, factors = (trained(rows, tmp_path / str(flag), rank=2, folds=3, with_counts=flag) for flag in (True, False))
    assert both.best()["test_accuracy"] > 0.95 > 0.8 > factors.best()["test_accuracy"]
    assert pipelines.evaluate(both).metrics["accuracy"] == both.best()["test_accuracy"]
    guessed = pipelines.predict(both, rows).set_index("sample")["class"]
    assert (guessed == rows.groupby("sample").label.first()[guessed.index]).mean() > 0.95
    pipelines.export(both, out=tmp_path / "export")
    weights = pd.read_parquet(tmp_path / "export" / "counts.parquet").set_index("label").coefficients
    assert weights.map(lambda own: abs(own[1])).idxmax() == "marker"
