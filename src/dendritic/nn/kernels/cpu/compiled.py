# mypy: disable-error-code="no-untyped-def"
"""numba's cache on disk, made safe: it runs whatever machine code it finds there."""

import pickle
import zlib
from pathlib import Path

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


class _CheckedFiles(IndexDataCacheFile):
    """A damaged file counts as absent, so the function is compiled and saved again."""

    def _load_index(self):
        try:
            return super()._load_index()
        except Exception:  # unpickling can fail in any way
            return {}

    def save(self, key, data):
        content = self._dump((key, data))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key):
        try:
            crc, content = super().load(key)
        except Exception:
            return None
        if zlib.crc32(content) != crc:
            return None
        saved_key, data = pickle.loads(content)
        return data if saved_key == key else None


def compiled(**options):
    def decorate(function):
        # numba's cache notices changes to the function's own file, not to the loops it calls.
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        function.__qualname__ += f"_{zlib.crc32(sources):08x}"
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        try:
            dispatcher._cache = FunctionCache(function)
        except RuntimeError:  # neither the package's folder nor the user's cache is writable
            return dispatcher
        dispatcher._cache._cache_file.__class__ = _CheckedFiles
        return dispatcher

    return decorate
