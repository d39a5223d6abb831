"""Charts, pages and table formats. Nothing here knows of runs."""
