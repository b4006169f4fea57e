"""Finds the Python functions that golem.yaml names."""

import hashlib
import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.errors import SetupError


def import_object(directory: AssistantDirectory, path: str) -> Callable[..., Any]:
    """Import "module:name" from the assistant directory, or else from an installed module."""
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *name.split(".")]):
        raise SetupError(f"golem.yaml: {path!r} must have the form module:function")
    try:
        found: Callable[..., Any] = attrgetter(name)(_import(directory.path.resolve(), module))
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise SetupError(
            f"golem.yaml: cannot import {path!r} from {directory.path} or an installed package"
            f" ({cause})"
        ) from error
    if not callable(found):
        raise SetupError(f"golem.yaml: {path!r} is not a function")
    return found


def _import(folder: Path, module: str) -> ModuleType:
    invalidate_caches()
    stem = folder.joinpath(*module.split("."))
    if not (stem.with_suffix(".py").is_file() or (stem / "__init__.py").is_file()):
        return import_module(module)

    # Last on the path, so that its files can import each other but shadow nothing.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    spec = find_spec(module.partition(".")[0])
    if spec and spec.origin and folder in Path(spec.origin).parents[:2]:
        return import_module(module)

    # The name is taken, by an installed module or by another assistant's.
    package = "_golem_" + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
    return import_module(f"{package}.{module}")
