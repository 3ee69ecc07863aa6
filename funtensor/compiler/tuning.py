"""The compiler's heuristics. Apart from CANCELLATION they change speed, and not what is right.

A cost is in cycles for one vector, as on `Elementwise`; work is cost times elements.
"""

import os

# Tiles are cut for the machine, not for the thread count, so that bits do not depend on that.
CORES = os.cpu_count() or 1

# Factoring
FACTORED_SIZE = 16 * 1024  # elements, below which a contraction is simply computed
FACTORED_GAIN = 1.5  # times larger than its factors that it must be, to be kept as them
MEMORY_COST = 16  # multiplications that writing an element and reading it back are worth
CANCELLATION = 2**-9  # a squared norm below this part of its terms' size is computed again

# Fusion
LOAD_COST = 2  # of reading a value that is as large as the loop
RECOMPUTE_COST = 7  # above this, a value with several uses is stored
BROADCAST_COST = 4  # above this, a value is stored before it is read many times over
SCALAR_COST = 48  # the same for a 0-d value, which a kernel computes once
DEPTH = 24  # operations in a chain, above which it is stored; this bounds recursion
TINY_AXIS = 4  # elements, up to which an axis is unrolled
TINY_ARRAY = 16  # elements, up to which an array inside a loop is held as scalars
TINY_REDUCTION = 64  # terms, up to which a reduction inside a loop is unrolled
NEST_COST = 240  # above this, loops are not merged: registers spill, and LLVM slows down
NEST_STORES = 12  # likewise
CHAIN_COST = 20  # of operations that wait for each other, above which a loop is not made longer
CHAINED_SIZE = 1024  # points of a loop, from which that matters
BLOCK_NODES = 600  # operations in one block of scalar code

# Vectors
LEAP_BYTES = 1024  # between one turn's address and the next, from which a loop waits for memory
SQUARE = 8  # elements along each side of what is transposed in registers
UNROLLED_COST = 128  # of a loop's body, up to which it may hold several vectors or turns
INTERLEAVED_WORK = 10_000_000  # of a nest, from which even a long body takes two vectors
TYPICAL_VECTOR_BYTES = 32  # for choices made before the target is known
RELAY_WORK = 50_000  # of a nest, from which its small operands may be copied to a better layout
RELAY_READS = 16  # times that each element is read, likewise
LANE_TURNS = 64  # that a loop in lanes may take at least, before it pauses for Ctrl-C
LANE_WORK = 200_000_000  # and beyond those, the work that it may do
SHORT_SORT = 64  # places, up to which sorting by insertion is quicker than by digits

# Matrix products
MATMUL_SIDE = 4  # rows and columns, below which a plain loop is quicker
MATMUL_TERMS = 1024  # multiplications, likewise
MATMUL_TILE_ROWS = 128  # rows that a tile should have to repay packing a large right operand
MATMUL_MIN_ROWS = 16  # rows for each core, below which columns are shared out instead
MATMUL_SMALL_BYTES = 32 * 1024  # a right operand that stays in the first-level cache
MATMUL_STACKED_COLUMNS = 32  # from which a product for each example beats one for them all
SUMMED_ROWS = 512  # terms, from which a product with a small result is split over them
SUMMED_RESULT = 16 * 1024  # elements, up to which that result counts as small

# Tiles
TILE_BYTES = 192 * 1024  # what one tile should touch, to stay in the second-level cache
SPILLED_BYTES = 4 * 2**20  # of a tile, above which its steps are parted by the rows they want
PARALLEL_WORK = 120_000  # below this, waking another core costs more than it saves
TILE_LIMIT = 32 * 2**20  # bytes that a tile may keep, whatever a matrix product would like
BURST_WORK = 200_000_000  # between two looks at Ctrl-C: a few hundredths of a second
STEPS_PER_FUNCTION = 48  # LLVM's time grows faster than a function's length
SHARING_COST = 8  # work that each byte of a result costs, if it is left in another core's cache
PRIVATE_BYTES = 192 * 1024  # of results, above which they would not stay in one's own anyway
SCATTER_WIDTH = 128  # columns, below which cores that shared them out would fight for cache lines
SCATTER_COPIES = 16  # at most, of a small array that several cores update
TASKS_PER_CORE = 8  # enough to even out a core that is late
CHUNK_TERMS = 512  # additions in a row, above which a running sum is started afresh
PARTIAL_BYTES = 64 * 2**20  # at most this much is spent on those fresh starts

# GPUs. These follow from the design of recent NVIDIA chips; none has been tuned on one.
THREADS = 256  # in a block
FULL_THREADS = 128 * 1024  # that it takes to keep a GPU's memory busy
BUSY_THREADS = 16 * 1024  # from which each may as well go through its own elements in order
SERIAL = 32  # elements, up to which one thread goes through them in order anyway
RADIX = 8  # totals that a thread combines in one round of a parallel sum
MERGED_RUNS = 4  # that one pass of a sort makes into one
THREAD_WORK = 800  # of one thread, above which a sum is spread over more blocks
BLOCK_WORK = 50_000  # that one block does in about the time of a launch
ROW_WORK = 400_000  # of a row, up to which a block takes all of it even if there are few rows
LOOP_STEPS = 400  # in a loop or a branch, above which it is not one kernel
SHARED_BYTES = 40 * 1024  # for each block; 48 KiB is the limit
CUBLAS_TERMS = 2**27  # multiplications, from which a product repays leaving the graph for cuBLAS
TILED_TERMS = 2**23  # multiplications, from which each thread has a tile of the result
REGISTER_TILE = 4  # elements along each side of that tile
GRAPH_LAUNCHES = 2048  # up to which the turns of a loop are unrolled into one graph
POLLED_TURNS = 256  # of a loop, between two looks at whether to stop; a power of two
