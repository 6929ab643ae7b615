"""The definition's logits, for checking a backend at start-up.

The kernel needs no torch, whose import alone takes 200 MB. So a short-lived process computes them,
unless this one has torch already.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError


def reference_logits(shape: Architecture, tensors: Mapping[str, np.ndarray], tokens: list[int]) -> np.ndarray:
    if "torch" in sys.modules:
        return _compute(shape, tensors, tokens)
    command = [sys.executable, "-P", "-m", __name__]  # -P: the user's folder may have its own model.py
    child = subprocess.run(command, input=pickle.dumps((shape, dict(tensors), tokens)), capture_output=True)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {child.returncode}"
        raise LetterpressError(f"the start-up check could not run torch: {cause}")
    return pickle.loads(child.stdout)


def _compute(shape: Architecture, tensors: Mapping[str, np.ndarray], tokens: list[int]) -> np.ndarray:
    import torch

    from letterpress.model.gpt import GPT

    torch.set_num_threads(1)  # so little work needs no pool of threads
    return GPT.from_tensors(shape, tensors)(torch.tensor([tokens]))[0].numpy()


if __name__ == "__main__":
    with os.fdopen(sys.stdout.fileno(), "wb") as answer:
        pickle.dump(_compute(*pickle.load(sys.stdin.buffer)), answer)
    os._exit(0)  # torch takes a quarter of a second to unload
