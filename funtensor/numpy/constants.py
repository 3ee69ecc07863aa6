"""The dtypes by name, NumPy's abstract dtypes, constants, and the options for printing."""

from math import e, inf, nan, pi

import numpy as np
from numpy import (
    complexfloating,
    dtype,
    euler_gamma,
    floating,
    generic,
    index_exp,
    inexact,
    integer,
    number,
    printoptions,
    s_,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)

from funtensor.core.array import Array as ndarray
from funtensor.numpy.datatypes import ScalarType

__all__ = ["bfloat16", "bool", "bool_", "complex64", "complex128", "complexfloating", "double"]
__all__ += ["dtype", "e", "euler_gamma", "float16", "float32", "float64", "floating", "generic"]
__all__ += ["index_exp", "inexact", "inf", "int8", "int16", "int32", "int64", "int_", "integer"]
__all__ += ["nan", "ndarray", "newaxis", "number", "pi", "s_", "signedinteger", "single", "uint"]
__all__ += ["uint8", "uint16", "uint32", "uint64", "unsignedinteger"]
__all__ += ["cdouble", "complex_", "csingle", "float_", "printoptions", "set_printoptions"]

newaxis = None

bool = bool_ = ScalarType(np.bool_)
int8 = ScalarType(np.int8)
int16 = ScalarType(np.int16)
int32 = ScalarType(np.int32)
int64 = int_ = ScalarType(np.int64)
uint8 = ScalarType(np.uint8)
uint16 = ScalarType(np.uint16)
uint32 = ScalarType(np.uint32)
uint64 = uint = ScalarType(np.uint64)
float16 = ScalarType(np.float16)
bfloat16 = ScalarType("bfloat16")
float32 = single = ScalarType(np.float32)
float64 = double = float_ = ScalarType(np.float64)
complex64 = csingle = ScalarType(np.complex64)
complex128 = cdouble = complex_ = ScalarType(np.complex128)
