"""The components of an item jury. A new one is a file beside this, and a line here."""

from geoselect.retrieval.interfaces import ColdStart
from geoselect.retrieval.pipeline import Registry
from geoselect.retrieval.rank import content, experts, features, released, timing

ITEMS = Registry(
    retrievers={
        "audience": content.Audience,
        "repeats": timing.Repeats,
        "content": content.ContentRetriever,
        "trends": timing.Trends,
        "blend": experts.Blend,
    },
    features={
        "repeats": timing.Repeats,
        "order": features.OrderFeatures,
        "history": features.HistoryFeatures,
        "counts": features.CountFeatures,
        "neighbours": features.NeighbourFeatures,
        "pace": timing.Pace,
        "trends": timing.Trends,
        "time": released.SharesOfTheLog,
        "content": content.ContentFeatures,
        "audience": content.Audience,
        "cold": ColdStart,
        "experts": experts.ExpertFeatures,
    },
)
