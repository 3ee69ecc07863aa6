"""Activations and other functions for neural networks."""
