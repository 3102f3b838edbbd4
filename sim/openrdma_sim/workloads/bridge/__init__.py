"""Lets C++ programs and CUDA kernels built on openrdma_gpu.h drive simulated NICs."""

from .compiler import build
from .program import Program

__all__ = ["Program", "build"]
