"""A file for each model or family of models, with its `SPECS`. None imports torch until a model is built."""
