"""What every other package stands on: errors, storage, progress and settings."""
