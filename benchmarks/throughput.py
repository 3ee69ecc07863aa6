#!/usr/bin/env python3
"""Time single jitted kernels, and print their rates beside the limits of this machine.

The limit of arithmetic is a loop of fused multiply-adds in registers. The limit of memory is NumPy
reading, or copying, as many bytes as the kernel has to touch, so that it meets the same caches.
A good kernel can pass that by a little. Each is held against the limit that allows it less. All use
FUNTENSOR_NUM_THREADS threads.
"""

import argparse
import ctypes
import functools
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
from harness import Data, least_seconds, load
from run import agree

THREADS = int(os.environ.get("FUNTENSOR_NUM_THREADS") or len(os.sched_getaffinity(0)))
CHAINS = 12  # independent sums: enough to hide the latency, and few enough for 16 registers


def on_all_threads(timer, work):
    """The seconds in which every thread does `work(thread)` once."""
    repeats = 10  # to hide the cost of waking a thread
    with ThreadPoolExecutor(THREADS) as pool:

        def run():
            list(pool.map(lambda thread: [work(thread) for _ in range(repeats)], range(THREADS)))

        run()
        return timer(run) / repeats


def peak_flops(timer, dtype):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    lanes, scalar = width // dtype.itemsize, {4: "float", 8: "double"}[dtype.itemsize]
    vector, steps = f"<{lanes} x {scalar}>", 100_000
    fma = f"@llvm.fmuladd.v{lanes}f{8 * dtype.itemsize}"

    def chains(line):
        return "\n".join(line.replace("#", str(chain)) for chain in range(CHAINS))

    source = f"""
        declare {vector} {fma}({vector}, {vector}, {vector})
        define void @spin(ptr %memory) {{
        entry:
            %x = load {vector}, ptr %memory, align 1
            {chains(f"%first# = load volatile {vector}, ptr %memory, align 1")}
            br label %loop
        loop:
            %step = phi i64 [0, %entry], [%next, %loop]
            {chains(f"%old# = phi {vector} [%first#, %entry], [%new#, %loop]")}
            {chains(f"%new# = call {vector} {fma}({vector} %x, {vector} %x, {vector} %old#)")}
            %next = add i64 %step, 1
            %more = icmp ult i64 %next, {steps}
            br i1 %more, label %loop, label %exit
        exit:
            {chains(f"store volatile {vector} %new#, ptr %memory, align 1")}
            ret void
        }}"""
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features.flatten())
    with llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine) as engine:
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
        memory = np.zeros((THREADS, lanes), dtype)
        seconds = on_all_threads(timer, lambda thread: spin(memory[thread].ctypes.data))
    return THREADS * steps * CHAINS * lanes * 2 / seconds


def peak_bandwidth(timer, read, written):
    """Bytes a second, of a copy if a good part of the traffic is writing."""
    copying = written > read / 4
    blocks = np.ones((THREADS, 1 + copying, (read + written) // (4 * THREADS << copying)), np.int32)
    work = (lambda at: np.copyto(*blocks[at])) if copying else (lambda at: blocks[at].max())
    return blocks.nbytes / on_all_threads(timer, work)


def convolutions(image, filters, stride):
    def forward(lib, x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return lib.lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=layout)

    def by_input(lib, w, g):
        return lib.ft.vjp(lambda x: forward(lib, x, w), lib.np.zeros(image, g.dtype))[1](g)[0]

    def by_filter(lib, x, g):
        return lib.ft.vjp(lambda w: forward(lib, x, w), lib.np.zeros(filters, g.dtype))[1](g)[0]

    result = image[0], image[1] // stride, image[2] // stride, filters[3]
    flops = 2 * math.prod(result) * math.prod(filters[:3])
    yield f"conv stride {stride}", forward, [image, filters], flops
    yield f"conv stride {stride}, input gradient", by_input, [filters, result], flops
    yield f"conv stride {stride}, filter gradient", by_filter, [image, result], flops


def kernels():
    """Tuples of a name, a function of a library and the operands, their shapes, and the flops."""
    for shape in (512, 512), (4096, 2048), (200_000, 10):
        yield "sum", lambda lib, x: x.sum(), [shape], 0
        for axis in 0, 1:
            yield f"sum axis {axis}", lambda lib, x, axis=axis: x.sum(axis), [shape], 0
            yield f"softmax axis {axis}", lambda lib, x, a=axis: lib.nn.softmax(x, a), [shape], 0
    for m, k, n in [
        *((side,) * 3 for side in (64, 256, 1000)),
        *((20_000, 64, 8), (8, 20_000, 64), (2000, 8, 2000), (8, 1024, 1024)),
        *((1, 2048, 2048), (2048, 2048, 1)),
    ]:
        yield "matmul", lambda lib, a, b: a @ b, [(m, k), (k, n)], 2 * m * k * n
        yield "matmul a.T", lambda lib, a, b: a.T @ b, [(k, m), (k, n)], 2 * m * k * n
        yield "matmul b.T", lambda lib, a, b: a @ b.T, [(m, k), (n, k)], 2 * m * k * n
    for count, side in (64, 64), (4096, 8):
        yield "matmul", lambda lib, a, b: a @ b, [(count, side, side)] * 2, 2 * count * side**3
    yield from convolutions((16, 32, 32, 64), (3, 3, 64, 64), 1)
    yield from convolutions((16, 32, 32, 64), (3, 3, 64, 128), 2)
    yield from convolutions((16, 14, 14, 256), (1, 1, 256, 256), 1)
    yield from convolutions((4, 128, 128, 3), (7, 7, 3, 64), 2)
    yield from convolutions((128, 28, 28, 1), (5, 5, 1, 16), 1)


def measure(lib, fn, args, timer):
    compiled, args = lib.ft.jit(functools.partial(fn, lib)), list(map(lib.np.asarray, args))
    result = np.asarray(compiled(*args))
    return timer(lambda: lib.ft.block_until_ready(compiled(*args))), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="sum, softmax, matmul or conv (default: all)")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--seconds", type=float, default=0.3, help="seconds of each timing")
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.names) - {name.split()[0] for name, *_ in kernels()}:
        parser.error(f"no such kernel: {', '.join(sorted(unknown))}")
    clock = time.process_time if options.cpu_time else time.perf_counter
    timer = functools.partial(least_seconds, seconds=options.seconds, clock=clock)
    dtype, wrong = np.dtype(options.dtype), False
    peak = peak_flops(timer, dtype)
    print(f"threads: {THREADS}; limit in {dtype}: {peak / 1e9:.0f} GFLOP/s")

    for name, fn, shapes, flops in kernels():
        if options.names and name.split()[0] not in options.names:
            continue
        data = Data(0, 1)
        args = [data.normal(*shape, dtype=dtype) for shape in shapes]
        seconds, result = measure(load("funtensor"), fn, args, timer)
        read = sum(x.nbytes for x in args)
        bandwidth = peak_bandwidth(timer, read, result.nbytes)
        work, limit, unit = max(
            (flops, peak, "GFLOP/s"),
            (read + result.nbytes, bandwidth, "GB/s"),
            key=lambda bound: bound[0] / bound[1],
        )
        label = f"{name} {' '.join('x'.join(map(str, shape)) for shape in shapes)}"
        line = f"{label:56} {seconds * 1e3:7.3f} ms {work / seconds / 1e9:6.1f} of"
        line += f" {limit / 1e9:4.0f} {unit:7} {work / seconds / limit:4.0%}"
        if not options.no_jax:
            theirs, expected = measure(load("jax"), fn, args, timer)
            line += f"  jax {theirs * 1e3:7.3f} ms"
            if not agree([result], [expected]):
                line, wrong = f"{line}  DIFFERS", True
        print(line, flush=True)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
