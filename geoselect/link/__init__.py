"""Link prediction in knowledge graphs."""
