"""Check on a GPU that arrays pass to and from CuPy and PyTorch in order with their own streams."""

import cupy
import torch

import funtensor as ft
import funtensor.numpy as fnp


def main():
    slow = ft.jit(lambda x: ft.lax.fori_loop(0, 200, lambda _, x: x[::-1] + 1, x))
    streams = {
        cupy: cupy.cuda.Stream(non_blocking=True),
        torch: torch.cuda.stream(torch.cuda.Stream()),
    }
    for library, stream in streams.items():
        with stream:
            ours = slow(fnp.zeros(2**24, device="gpu"))
            theirs = library.from_dlpack(ours)
            for _ in range(200):
                theirs += 1
            shared = fnp.from_dlpack(theirs, copy=False)
            assert shared.device == ours.device and shared.min() == shared.max() == 400
            copied = fnp.asarray(theirs)
            theirs += 1
        assert copied.min() == copied.max() == 400
        assert ours.min() == ours.max() == 200
    print("CuPy and PyTorch agree")


if __name__ == "__main__":
    main()
