"""Control flow and the operations below the NumPy layer.

Names and signatures are `jax.lax`'s, but operands are promoted and broadcast as in NumPy. Each
module lists what it exports in its `__all__`.
"""

# ruff: noqa: F403
from funtensor.lax.aliases import *
from funtensor.lax.branches import *
from funtensor.lax.collectives import *
from funtensor.lax.convolution import *
from funtensor.lax.cumulative import *
from funtensor.lax.elementwise import *
from funtensor.lax.implicit import *
from funtensor.lax.loops import *
from funtensor.lax.ordering import *
from funtensor.lax.reductions import *
from funtensor.lax.shapes import *
from funtensor.lax.slicing import *
from funtensor.lax.windows import *
from funtensor.transforms.derivatives import stop_gradient as stop_gradient
