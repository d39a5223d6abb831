"""The public calls. `pipelines` offers them under their own names."""
