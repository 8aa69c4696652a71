"""Ops as their authors and callers see them: the decorators, `Op`, and the core's own ops."""
