"""The built-in converters, by family."""
