"""What every other package stands on: errors, storage, progress, settings and the version."""
