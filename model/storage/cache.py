"""Where compiled code and the verdicts of checks are found, beside the user's own cache folder."""

import sys
from pathlib import Path

READY_MADE = Path(sys.prefix, "share/letterpress")  # filled when the image is built, and only read after that
