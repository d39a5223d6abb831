"""Retrieve, then re-rank: retrievers fill a shortlist, feature groups describe it, and a re-ranker orders it."""
