"""Layouts, costs and subscripts: the arithmetic that every stage shares."""
