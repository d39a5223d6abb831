"""`report`: runs as one HTML file that works offline."""
