"""What the link and rank tasks share: both order a catalogue of candidates for a query."""
