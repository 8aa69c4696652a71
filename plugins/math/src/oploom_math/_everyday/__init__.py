"""NumPy's familiar names, as functions and as the methods of a variable. All are written with the standard ones."""
