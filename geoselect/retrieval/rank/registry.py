"""The components of an item jury. A new one is a file beside this, and a line here."""

from geoselect.retrieval.interfaces import ColdStart
from geoselect.retrieval.pipeline import Registry
from geoselect.retrieval.rank import content, experts, features

ITEMS = Registry(
    retrievers={"audience": content.Audience, "content": content.ContentRetriever, "blend": experts.Blend},
    features={
        "history": features.HistoryFeatures,
        "counts": features.CountFeatures,
        "neighbours": features.NeighbourFeatures,
        "time": features.TimeFeatures,
        "content": content.ContentFeatures,
        "audience": content.Audience,
        "cold": ColdStart,
        "experts": experts.ExpertFeatures,
    },
)
