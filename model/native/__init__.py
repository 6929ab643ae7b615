"""What compiled code stands on: instruction sets, Numba's settings, kept machine code and SIMD vectors."""
