"""The jury for items."""
