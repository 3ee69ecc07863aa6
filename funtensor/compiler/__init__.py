"""From programs to simpler programs, and from those to planned loop kernels."""
