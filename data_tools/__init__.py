"""From users' files to a DATASET. Never imports torch or detect."""

from importlib import import_module
from importlib.util import find_spec

from data_tools.imports import hidden

# GDCM takes a user's own dl.py for a module of Python 2, and fails on it, and pydicom with it.
if find_spec("dl"):
    import_module("zlib")  # if GDCM loads the system's zlib, that is bound to GDCM's own, and corrupts memory
    with hidden("dl"):
        import_module("gdcm")
