"""The tasks, each behind the interface of `pipelines.task`."""
