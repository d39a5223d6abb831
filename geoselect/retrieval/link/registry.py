"""The components of a link jury. A new one is a file beside this, and a line here."""

from geoselect.retrieval.interfaces import ColdStart
from geoselect.retrieval.link import content, experts, features, types, walks
from geoselect.retrieval.pipeline import Registry

_OF_THE_GRAPH = {
    "identity": features.Identity,
    "counts": features.CountFeatures,
    "rules": features.RuleFeatures,
    "types": types.TypeFeatures,
}

LINKS = Registry(
    retrievers={
        "rules": features.RuleRetriever,
        "content": content.ContentRetriever,
        "counts": features.CountRetriever,
        "experts": experts.ExpertsInTurn,
    },
    features={
        **_OF_THE_GRAPH,
        "rule_gaps": features.RuleGaps,
        "content": content.ContentFeatures,
        "relation_text": content.RelationText,
        "cold": ColdStart,
        "likeness": experts.LikenessFeatures,
        "experts": experts.ExpertFeatures,
    },
)
TRIPLES = Registry(retrievers={}, features={"pairs": experts.PairFeatures, **_OF_THE_GRAPH})
"""For a triple alone, with no rivals."""
INDUCTIVE = Registry(
    retrievers={"rules": features.RuleRetriever, "walks": walks.Walks},
    features={**_OF_THE_GRAPH, "rule_gaps": features.RuleGaps, "walks": walks.Walks},
)
"""For a graph of other entities, where nothing may need an embedding."""
