"""The primitives, one file a family, each with all of its rules.

They are strict: they do not promote dtypes or broadcast, except that an elementwise operand may
be 0-d. `funtensor.numpy` is the lenient layer above them.
"""
