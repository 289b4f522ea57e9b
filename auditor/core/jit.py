"""Compiles functions with numba, which is imported only when a kernel first runs."""

import functools
import hashlib
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from enum import EnumType
from pathlib import Path
from typing import Any, cast

_dispatcher_lock = threading.RLock()


class _LazyKernel:
    """A proxy for a numba dispatcher. Importing numba and its type registries takes about half a second.

    Another kernel can call it too, since numba reads `_numba_type_` and the inlining options as attributes.
    """

    def __init__(self, function: Callable[..., Any], signature: str | None, options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._decorator_arguments = function, signature, options

    def __call__(self, *arguments: Any, **keyword_arguments: Any) -> Any:
        return self._dispatcher(*arguments, **keyword_arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_dispatcher":  # introspection must not import numba
            raise AttributeError(name)
        return getattr(self._dispatcher, name)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        import numba

        function, signature, options = self._decorator_arguments
        with _dispatcher_lock:
            if "_dispatcher" not in vars(self):  # another thread may have created it
                # numba names the cache file after the function, and only watches the function's own source file.
                function.__qualname__ += f"_{_hash_imported_sources(function.__module__)}"
                try:
                    dispatcher = numba.njit(signature, cache=True, nogil=True, **options)(function)
                except RuntimeError:  # no cache directory is writable, as in a container with no home directory
                    dispatcher = numba.njit(signature, nogil=True, **options)(function)
                vars(self)["_dispatcher"] = dispatcher
        return vars(self)["_dispatcher"]


@functools.cache
def _hash_imported_sources(module_name: str) -> str:
    """Return a digest of the modules whose kernels and integer enums a module imports, and may compile in."""
    values = list(vars(sys.modules[module_name]).values())
    imported_values = (
        value
        for value in values
        if isinstance(value, _LazyKernel) or (isinstance(value, EnumType) and issubclass(value, int))
    )
    digest = hashlib.sha256()
    for name in sorted({value.__module__ for value in imported_values} - {module_name}):
        digest.update(Path(inspect.getfile(sys.modules[name])).read_bytes() + _hash_imported_sources(name).encode())
    return digest.hexdigest()[:16]


def compile_kernel[Function: Callable[..., Any]](
    signature: str | None = None, **options: Any
) -> Callable[[Function], Function]:
    """Return a decorator whose kernels compile on their first call, and release the GIL.

    A kernel is cached beside its source or, if that is read-only, in the user's cache directory.

    Args:
        signature: The only argument types to compile for, in numba's notation. By default, those of each call.
        options: Passed to `numba.njit`.
    """

    def wrap_function(function: Function) -> Function:
        return cast(Function, _LazyKernel(function, signature, options))

    return wrap_function
