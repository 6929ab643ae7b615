"""What may be generated: a pattern or a JSON schema, banned strings, and a healed first token.

llguidance compiles patterns and schemas. `compiler.py` joins them with the rest into a `Grammar`, and each sample
follows that with a `Cursor`, which is all that the sampler sees.
"""
