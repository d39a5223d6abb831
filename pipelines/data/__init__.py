"""The user's files: finding, reading, coding and writing them."""
