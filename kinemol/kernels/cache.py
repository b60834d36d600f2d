"""The disk cache of compiled kernels, which replaces numba's `cache=True`.

numba's own cache has no checksum, so LLVM aborts on a damaged file. It also tracks only the kernel's own source file,
and raises an error if no directory is writable. Its public configuration selects only the directory and a source stamp
that is fixed before the kernel's callees are defined. All use of numba's private cache interface is in this module.

An entry is one file: a SHA-256 digest and the pickled compilation result. The file name identifies the kernel, its
signature and the target. The digest also covers the kernel's dependencies, so a stale entry is treated like a damaged
one: it is never unpickled, and the recompiled kernel replaces it.
"""

import hashlib
import inspect
import os
import pickle
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from kinemol.utils.filesystem import get_cache_directory

_DIGEST_BYTES = hashlib.sha256().digest_size


def enable_kernel_cache(dispatcher: Any, lane_count: int) -> None:
    """Cache the compilation results of a `numba.njit` function whose vectors have `lane_count` float32 lanes."""
    dispatcher._cache = _KernelCache(dispatcher, lane_count)


@cache
def hash_source_file(filename: str) -> str:
    """Return the SHA-256 digest of a file as it was at the first call."""
    return hashlib.sha256(Path(filename).read_bytes()).hexdigest()


class _KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, dispatcher: Any, lane_count: int) -> None:
        self._dispatcher = dispatcher
        self._function = inspect.unwrap(dispatcher)
        self._lane_count = lane_count

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached compilation result, or None if there is no valid entry."""
        target_context.refresh()
        filename = self._get_filename(signature, target_context.codegen())
        for directory in self._iterate_directories():
            try:
                content = (directory / filename).read_bytes()
            except OSError:
                continue
            digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if digest == self._compute_digest(filename, payload):
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the entry to the first writable directory. If there is none, the next process compiles again."""
        if result.library.has_dynamic_globals:  # the machine code contains addresses of this process
            return
        filename = self._get_filename(signature, result.codegen)
        payload = dumps(result._reduce())
        content = self._compute_digest(filename, payload) + payload
        for directory in self._iterate_directories():
            with suppress(OSError):
                directory.mkdir(parents=True, exist_ok=True)
                (directory / filename).write_bytes(content)  # a concurrent reader rejects a partial file by its digest
                return

    def _iterate_directories(self) -> Iterator[Path]:
        """Yield the cache directories in order of preference."""
        if numba.config.CACHE_DIR:
            yield Path(numba.config.CACHE_DIR, "kinemol")
            return
        yield Path(self._function.__code__.co_filename).with_name("__pycache__")
        with suppress(RuntimeError):  # the user has no home directory
            yield get_cache_directory() / "kernels"
        if (directory := _create_private_directory()) is not None:
            yield directory

    def _get_filename(self, signature: Any, codegen: Any) -> str:
        key = (
            self._function.__code__.co_filename,  # installations that share a directory keep separate entries
            [_describe_type(argument) for argument in getattr(signature, "args", signature)],
            codegen.magic_tuple(),  # the target triple, the CPU name and the CPU features
            self._lane_count,
            (sys.implementation.cache_tag, sys.abiflags if os.name == "posix" else ""),
            (numba.config.BOUNDSCHECK, numba.config.OPT),
        )
        key_digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
        return f"{self._function.__module__}.{self._function.__name__}-{key_digest}.kernel"

    def _compute_digest(self, filename: str, payload: bytes) -> bytes:
        packages = {"kinemol", self._function.__module__.partition(".")[0]}
        dependencies = _DependencyWalker(packages).describe_value(self._dispatcher)
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        return hashlib.sha256(ascii((filename, versions, dependencies)).encode() + payload).digest()


def _create_private_directory() -> Path | None:
    """Return this user's directory under TMPDIR, or None if another user could put entries, which are code, in it."""
    if os.name != "posix":
        return None
    try:
        directory = Path(tempfile.gettempdir(), f"kinemol-kernels-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return directory if is_private else None


def _describe_type(numba_type: Any) -> object:
    """Describe an argument type. The string form of a named tuple type omits its module and its field order."""
    if not isinstance(numba_type, numba.types.BaseTuple):
        return str(numba_type)
    members = [_describe_type(member) for member in numba_type]
    return repr(getattr(numba_type, "instance_class", tuple)), getattr(numba_type, "fields", ()), members


class _DependencyWalker:
    """Describes what numba compiles into a kernel: its callees in `packages`, and the globals that they read."""

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._visited: set[object] = set()

    def describe_value(self, value: Any, names: tuple[str, ...] = ()) -> object:
        """Return a description whose `repr` is equal in every process. Of a module, describe the attributes `names`."""
        match value:
            case None | int() | float() | complex() | str() | bytes() | np.generic() | np.dtype():
                return repr(value)
            case np.ndarray():
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            case tuple() | list():
                return getattr(value, "_fields", ()), [self.describe_value(item, names) for item in value]
            case set() | frozenset():
                return sorted(map(repr, value))
            case dict():
                return [(str(key), self.describe_value(item, names)) for key, item in value.items()]
            case ModuleType():
                return self._describe_module(value, names)
            case type():
                return repr(value), getattr(value, "_fields", ())
        function = inspect.unwrap(value)  # of a dispatcher or an intrinsic
        if isinstance(function, FunctionType):
            return self.describe_value(getattr(value, "targetoptions", None)), self._describe_function(function)
        return getattr(value, "__name__", type(value).__name__)

    def _describe_module(self, module: ModuleType, names: tuple[str, ...]) -> object:
        if not self._visit_once((module, names), module.__name__):
            return module.__name__
        return self._describe_namespace(vars(module), names)

    def _describe_function(self, function: FunctionType) -> object:
        qualified_name = f"{function.__module__}.{function.__qualname__}"
        if not self._visit_once(function, function.__module__):
            return qualified_name
        names = tuple(sorted(_collect_names(function.__code__)))
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        return (
            qualified_name,
            hash_source_file(function.__code__.co_filename),
            self._describe_namespace(function.__globals__, names),
            self.describe_value((function.__defaults__, closure), names),
        )

    def _describe_namespace(self, namespace: dict[str, Any], names: tuple[str, ...]) -> object:
        return [(name, self.describe_value(namespace[name], names)) for name in names if name in namespace]

    def _visit_once(self, key: object, module_name: str) -> bool:
        """Mark `key` as visited, and return whether it is new and belongs to one of the packages."""
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new and module_name.partition(".")[0] in self._packages


def _collect_names(code: CodeType) -> set[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_collect_names, nested))
