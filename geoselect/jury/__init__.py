"""The jury: experts propose a shortlist, and a small judge orders it from their scores, mined rules and counts."""
