"""Filling in a dense tensor's missing cells: low-rank experts, and a small learner that corrects their sum."""
