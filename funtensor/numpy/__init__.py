"""NumPy's functions on immutable arrays, under every transform."""
