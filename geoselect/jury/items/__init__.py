"""The jury for items: who proposes, what the training pairs say, the fitted jury and its reasons."""
