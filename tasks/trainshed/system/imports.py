"""Makes large imports quicker."""

import gc
from importlib import import_module


def import_for_good(*modules: str) -> None:
    """Imports modules that last as long as the process, and keeps the garbage collector from ever scanning them."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
