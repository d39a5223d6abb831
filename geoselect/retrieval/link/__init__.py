"""The jury for links."""
