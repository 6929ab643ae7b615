"""Letterpress: small GPTs, fast and repeatable.

>>> gpt = letterpress.load("shakespeare")
>>> gpt.generate("ROMEO:", max_tokens=45, seed=2).text

Names are imported when they are first used, since `export` needs torch and the command line needs neither.
"""

import importlib
from typing import TYPE_CHECKING, Any

from letterpress.model.errors import LetterpressError
from letterpress.model.version import VERSION

if TYPE_CHECKING:
    from letterpress.model.importing.exporting import export
    from letterpress.service.library.model import LanguageModel, create_app, load

__version__ = VERSION
__all__ = ["LanguageModel", "LetterpressError", "create_app", "export", "load"]
_MODULES = {
    "LanguageModel": "letterpress.service.library.model",
    "create_app": "letterpress.service.library.model",
    "export": "letterpress.model.importing.exporting",
    "load": "letterpress.service.library.model",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'letterpress' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
