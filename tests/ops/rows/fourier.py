"""Fourier transforms."""

from tests.ops.table import LAPACK, WIDE_FLOATS, Arg, Row


def row(name, *args, dtypes=LAPACK, **options):
    return Row("fft." + name, *args, dtypes=dtypes, special=False, **options)


LINE, PLANE = Arg("m N"), Arg("M k N")

ROWS = [
    row("fft", LINE),
    row("ifft", LINE, n=6, axis=0, norm="ortho"),
    row("rfft", LINE, dtypes=WIDE_FLOATS),
    row("irfft", LINE, n=7, norm="forward"),
    row("hfft", LINE, n=6),
    row("ihfft", LINE, dtypes=WIDE_FLOATS, norm="forward"),
    row("fft2", Arg("k M N")),
    row("ifft2", Arg("M N"), s=(2, 5), axes=(1, 0)),
    row("rfft2", PLANE, dtypes=WIDE_FLOATS, axes=(2, 0), norm="ortho"),
    row("irfft2", Arg("k M 3")),
    row("fftn", Arg("M N K")),
    row("ifftn", PLANE, axes=(0, 2)),
    row("rfftn", Arg("M N K"), dtypes=WIDE_FLOATS),
    row("irfftn", PLANE, s=(3, 5), axes=(2, 0)),
    row("fftshift", Arg("m n"), match="bits"),
    row("ifftshift", Arg("m n"), match="bits", axes=0),
    row("fftfreq", Arg("", low=0.5), dtypes=[float], both=lambda np, d: np.fft.fftfreq(5, d)),
    row("rfftfreq", Arg("", low=0.5), dtypes=[float], both=lambda np, d: np.fft.rfftfreq(6, d)),
]
