"""A raced search beside a plain one of the same cost. Costs are processor seconds of whole commands, on one thread."""

import math

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import row

PINNED = {"pool": "C64", "candidates": 256, "epochs": 6}
"""A small model, so that a training takes about a minute. The rate, the penalty and two more settings are drawn."""
_COMPARED = {"valid": "the winner's validation MRR", "test": "its test MRR", "drawn": "the best MRR but the defaults'"}


@row(on_request=True)
def search_race(bench):
    """64 raced trials on FB15K-237, in full trainings; and their winner beside a plain search's. A seed a round."""
    from pipelines import evaluate, open_run

    def cost_of(command, name, data, settings, *options):
        arguments = command, "link", data, "--out", bench.folder / name, "--cpus=1", *assignments(settings), *options
        return run_command(*arguments, every=0.25).cpu_seconds

    cost_of("train", "compiling", "umls", PINNED | {"epochs": 1})
    found = []
    for seed in range(bench.rounds):
        pinned, options, figures = PINNED | {"seed": seed}, ("--seeds=0", "--parallel=1"), {}
        figures["race"] = cost_of("search", f"race-{seed}", "fb15k-237", pinned, "--race", "--trials=64", *options)
        winner = open_run(bench.folder / f"race-{seed}").settings().model_dump(exclude_none=True)
        # The race has prepared the data, so this starts no Ray.
        figures["full"] = cost_of("train", f"full-{seed}", "fb15k-237", winner)
        # Rounded up, in the plain search's favour.
        figures["trials"] = trials = math.ceil(figures["race"] / figures["full"])
        figures["plain"] = cost_of("search", f"plain-{seed}", "fb15k-237", pinned, f"--trials={trials}", *options)
        for name in ("race", "plain"):
            run = open_run(bench.folder / f"{name}-{seed}")
            figures[f"{name} valid"] = run.best()["valid_mrr"]
            # Both searches train the defaults first, which would hide what they find themselves.
            figures[f"{name} drawn"] = run.results().query("trial > 1").valid_mrr.max()
            figures[f"{name} test"] = evaluate(run, split="test").metrics["mrr"]
        print(f"    seed {seed}: {', '.join(f'{name} {value:.4g}' for name, value in figures.items())}", flush=True)
        found.append(figures)

    bench.record("a full training of the winner", [each["full"] for each in found], "processor s")
    bench.record("the race", [each["race"] / each["full"] for each in found], "trainings", at_most=4)
    bench.record("the plain search", [each["plain"] / each["full"] for each in found], "trainings")
    for key, what in _COMPARED.items():
        for name in ("race", "plain"):
            bench.record(f"{what}, {name}", [each[f"{name} {key}"] for each in found])
        leads = [each[f"race {key}"] - each[f"plain {key}"] for each in found]
        bench.record(f"{what}, the race's lead", leads, at_least=0 if key == "valid" else None)
