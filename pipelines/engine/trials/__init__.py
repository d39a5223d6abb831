"""Running trials: the Ray-free loop, and Ray Train and Ray Tune around it."""
