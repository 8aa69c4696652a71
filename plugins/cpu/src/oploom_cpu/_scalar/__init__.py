"""The scalar primitives, and each dtype's conversions, as vector code."""
