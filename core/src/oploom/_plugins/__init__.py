"""Finding, selecting and loading plugins."""
