"""Discrete Fourier transforms: the Array API's `fft` extension, with symbolic lengths and derivatives."""

from ferrule.fft._frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from ferrule.fft._transforms import fft, fftn, hfft, ifft, ifftn, ihfft, irfft, irfftn, rfft, rfftn

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
