"""One example for each command, which ends its `--help`."""

from typing import Any

EXAMPLES = {
    "": "auto link graph.csv --out runs/graph --time 5m",
    "demo": "demo --out runs/demo",
    "inspect": "inspect rank purchases.csv --set features=items.csv",
    "ranks": "ranks visits.csv --rank 5 --rank 10 --out ranks.html",
    "auto": "auto rank purchases.csv --out runs/shop --time 15m",
    "train": "train link graph.csv --out runs/complex --set model=complex",
    "search": "search link graph.csv --out runs/search --trials 50",
    "combine": "combine runs/search runs/complex --out runs/both",
    "update": "update runs/shop today.csv --out runs/next",
    "results": "results runs/search --where stage=final --format latex",
    "evaluate": "evaluate runs/shop --split valid",
    "predict": "predict runs/shop users.txt --top 5 --explain",
    "discover": "discover runs/graph --relation treats --out new.csv",
    "audit": "audit runs/graph --top 20 --explain",
    "similar": "similar runs/shop items.txt --where 'price<20'",
    "serve": "serve runs/shop --port 8000 --replicas 2",
    "export": "export runs/shop --out tables",
    "report": "report runs/search --out report.html",
    "reproduce": "reproduce next-item --out runs/next-item",
    "verify": "verify runs/shop",
    "doctor": "doctor --gpu",
    "submit": "submit --wait -- auto link graph.csv --out s3://bucket/graph",
    "jobs": "jobs list",
    "jobs list": "jobs list --address http://127.0.0.1:8265",
    "jobs status": "jobs status JOB",
    "jobs logs": "jobs logs JOB --follow",
    "jobs stop": "jobs stop JOB",
}


def add_examples(command: Any, name: str = "") -> None:
    command.epilog = f"\b\nExample:\n  geoswift {EXAMPLES[name]}"
    for word, inner in getattr(command, "commands", {}).items():
        add_examples(inner, f"{name} {word}".strip())
