"""NumPy's functions on immutable arrays, under every transform.

Names and signatures are `jax.numpy`'s, values are NumPy's, and the namespace follows the Array
API standard. Each module lists what it exports in its `__all__`.
"""

# ruff: noqa: F403
from funtensor.core.array import ops as _ops
from funtensor.numpy import conversion as _conversion
from funtensor.numpy import fft as fft
from funtensor.numpy import indexing as _indexing
from funtensor.numpy import linalg as linalg
from funtensor.numpy import standard as _standard
from funtensor.numpy.bits import *
from funtensor.numpy.choosing import *
from funtensor.numpy.constants import *
from funtensor.numpy.conversion import *
from funtensor.numpy.counting import *
from funtensor.numpy.creation import *
from funtensor.numpy.curves import *
from funtensor.numpy.datatypes import *
from funtensor.numpy.editing import *
from funtensor.numpy.einstein import *
from funtensor.numpy.elementwise import *
from funtensor.numpy.fitting import *
from funtensor.numpy.formulas import *
from funtensor.numpy.grids import *
from funtensor.numpy.indexing import *
from funtensor.numpy.joining import *
from funtensor.numpy.mapping import *
from funtensor.numpy.matrices import *
from funtensor.numpy.missing import *
from funtensor.numpy.padding import *
from funtensor.numpy.products import *
from funtensor.numpy.reductions import *
from funtensor.numpy.running import *
from funtensor.numpy.selecting import *
from funtensor.numpy.sets import *
from funtensor.numpy.shapes import *
from funtensor.numpy.sorting import *
from funtensor.numpy.standard import *
from funtensor.numpy.statistics import *
from funtensor.numpy.tapers import *

vars(_ops).update(
    {name: value for name, value in globals().items() if not name.startswith("_")},
    getitem=_indexing.getitem,
    update=_indexing.update,
    namespace=_standard.namespace,
    view=_conversion.view,
)
