import subprocess
import sys

import pytest

from geoselect import InputError, LinkSettings, Pool, RankSettings


def test_a_signature_gives_spaces_of_unequal_size():
    pool = Pool.parse(" 2d4 + E3+1p10")
    assert (pool.kinds, pool.sizes, pool.dimensions) == (("D", "D", "E", "P"), (4, 4, 3, 10), 21)
    assert str(pool) == "2D4+E3+P10"


@pytest.mark.parametrize("signature", ["", "D", "0D4", "D0", "4X100", "D4+", "D4*2", "999999999D4", "D999999"])
def test_a_bad_signature_is_refused_by_name(signature):
    with pytest.raises(InputError, match="pool"):
        Pool.parse(signature)


def test_k_defaults_to_the_whole_pool_and_never_exceeds_it():
    assert LinkSettings(pool="3D4").k == 3
    with pytest.raises(ValueError, match="choose k from 1 to 3"):
        LinkSettings(pool="3D4", k=4)


def test_the_papers_recipe_replaces_defaults_but_not_given_values():
    paper = LinkSettings(model="paper", lr=0.5)
    assert (paper.gate, paper.k, paper.loss, paper.lr) == ("conv", 2, "logistic", 0.5)
    assert LinkSettings(model="paper", pool="D8").k == 1
    assert LinkSettings(**paper.model_dump()) == paper


def test_the_library_imports_no_ray_and_its_settings_no_torch():
    code = """
import sys, geoselect
geoselect.LinkSettings()
assert "torch" not in sys.modules
for name in geoselect.__all__:
    getattr(geoselect, name)
assert not {"ray", "optuna", "pipelines", "swift"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("combine", "k"), [("logsumexp", 2), ("weighted_logsumexp", 1)])
def test_a_gate_that_nothing_would_teach_is_refused(combine, k):
    with pytest.raises(ValueError, match="never learn"):
        LinkSettings(combine=combine, k=k)


def test_the_dot_product_brings_its_own_flat_pool():
    assert RankSettings(similarity="dot").pool == "E100"
