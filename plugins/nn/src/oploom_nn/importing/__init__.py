"""For the importers of model formats, whose files do not say which of their tensors were learned."""

from ._choice import choose_parameters, is_named_as_weight

__all__ = ["choose_parameters", "is_named_as_weight"]
