"""From a command's order to its trials: preparing the data, the driver, and Ray Tune and Ray Train."""
