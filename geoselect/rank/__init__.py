"""Item ranking for users."""
