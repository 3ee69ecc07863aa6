"""The native backend: a whole program as one function of machine code, and what runs it."""
