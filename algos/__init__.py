"""One self-contained script per method."""
