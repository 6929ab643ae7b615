"""What compiled code stands on: Numba's settings and cache, and SIMD vectors."""
