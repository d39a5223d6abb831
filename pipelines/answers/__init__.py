"""What a trained run is for: predictions, evaluation and export."""
