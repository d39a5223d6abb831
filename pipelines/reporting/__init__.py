"""What runs came to: tables of results, and the report."""
