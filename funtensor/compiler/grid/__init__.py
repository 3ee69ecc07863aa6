"""Compiling for a GPU: the same loop nests, shared out over a grid of blocks of threads."""
