"""Cuts the interface down to what the manual shows. The lists below are those of the last release's manual.

To pin a release, bring them up to date and run, in its checkout: `python tests/released/documented.py > VERSION.json`.
"""

import json
import re
from pathlib import Path

from interface import PARTS

TRAINING = "fit epochs state restore start_from suited"
MEMBERS = {
    "geoselect:Gate": "forward",
    "geoselect:Graph": "entities relations train valid",
    "geoselect:Jury": "probabilities",
    "geoselect:LinkEvaluation": "metrics",
    "geoselect:LinkModule": "forward penalty",
    "geoselect:LinkTraining": TRAINING,
    "geoselect:RankEvaluation": "metrics",
    "geoselect:RankModule": "forward penalty",
    "geoselect:RankTraining": TRAINING,
    "swift:Factorisation": "converged losses factors project predict reconstruct to_pyttb to_tensorly to_torch",
    "pipelines:Evaluation": "metrics breakdowns notes",
    "pipelines:Finding": "topic name value ok",
    "pipelines:Model": "predict similar",
    "pipelines:Run": "results history best settings summary model",
    "pipelines:Summary": "counts notes warnings",
    "pipelines.cluster.jobs:Jobs": "submit all status logs wait stop",
}
"""A class here is documented at least through these members. Any other class has only its name documented."""
BUILT = {"Gate", "Graph", "Interactions", "Jobs", "LinkSettings", "LinkTraining", "Options", "RankSettings"}
BUILT |= {"RankTraining", "Team", "Wording"}
"""The classes that users call themselves."""
HOMONYMS = {"dashboard", "known", "name", "weights"}
"""Optional parameters whose names the manual uses only for other things."""


def shown_words():
    pages = [Path("README.md"), *(page for page in Path("docs").rglob("*.md") if page.stem != "architecture")]
    code = re.findall(r"```.*?```|`[^`\n]+`", "".join(page.read_text() for page in pages), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code))) - HOMONYMS


def shown_signature(signature, words):
    def is_shown(parameter):
        name, has_default, _ = parameter.partition("=")
        return not has_default or name in words or name.title() in words

    positional = list(signature["positional"])
    while positional and not is_shown(positional[-1]):
        positional.pop()
    return signature | {"positional": positional, "keyword": list(filter(is_shown, signature["keyword"]))}


def shown_names(offered):
    words = shown_words()
    # A call of `pipelines` takes its command's flags, which the manual spells with hyphens.
    words |= {
        flag.partition("=")[0][2:].replace("-", "_") for flag in PARTS["commands"]()["geoswift search"]["keyword"]
    }
    for key, description in offered.items():
        package, _, path = key.removesuffix(" is caught as").partition(":")
        name, _, member = path.partition(".")
        is_shown = member in MEMBERS.get(f"{package}:{name}", "").split() if member else name in words
        if not is_shown:
            continue
        if not member and name[0].isupper() and name not in BUILT and "positional" in description:
            yield key, {}
        else:
            yield key, shown_signature(description, words) if "positional" in description else description


if __name__ == "__main__":
    parts = {part: describe() for part, describe in PARTS.items()}
    parts["names"] = dict(shown_names(parts["names"]))
    blocks = [
        f'"{part}": {{\n'
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for part, entries in parts.items()
    ]
    print("{\n" + ",\n".join(blocks) + "\n}")
