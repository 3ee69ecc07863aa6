"""Scalar rules of the elementary and special functions, for float32 and float64.

They have no branches but `rarely`, so they run on whole vectors. docs/accuracy.md has their errors.
"""
