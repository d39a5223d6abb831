"""Where embedding rows live, and how a training reads and steps them."""
