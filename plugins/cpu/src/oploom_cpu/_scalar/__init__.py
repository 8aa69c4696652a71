"""The scalar primitives, and each dtype's conversions, as vector code."""

from ._functions import FUNCTIONS, cast, generated_dtypes, loaded, memory_type, register_type, rounded, stored
