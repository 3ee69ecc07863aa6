"""The layers, which `nn` loads on first use so that importing funtensor stays quick."""

# ruff: noqa: F403
from funtensor.nn.attention import *
from funtensor.nn.convolution import *
from funtensor.nn.distances import *
from funtensor.nn.embedding import *
from funtensor.nn.linear import *
from funtensor.nn.module import *
from funtensor.nn.noise import *
from funtensor.nn.normalization import *
from funtensor.nn.pooling import *
from funtensor.nn.recurrent import *
from funtensor.nn.sequential import *
from funtensor.nn.windows import *
