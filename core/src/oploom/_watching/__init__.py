"""Noticing that a value which a traced function closes over has changed."""
