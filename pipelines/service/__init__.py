"""`serve`: a run's model behind HTTP, on Ray Serve."""
