"""Ops that make arrays or rearrange their elements."""
