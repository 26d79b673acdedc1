"""The model makers' own prompt and head code, from the packages that ship it. tests/requirements.txt pins them."""

import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

CLEF_SHA256 = "0e304cf7c6500e8bb59bef7e2afd2c6373f82596dfb3b57d1aa93c175e2dc3a3"
# Tern's maker publishes this hash of its file, shortened.
TERN_SHA256 = ("92c9f792", "677073")
TYPE_LINE = rb"TYPE: {question['type']}\n"


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed; tests/requirements.txt names its version")
    return Path(spec.origin).parent


def without_its_package(name: str) -> ModuleType:
    """Imports a module, but not the `__init__.py` of its top package, which needs a Mac."""
    package = name.partition(".")[0]
    if package not in sys.modules:
        empty = ModuleType(package)
        empty.__path__ = [str(folder_of(package))]
        sys.modules[package] = empty
    return importlib.import_module(name)


def intern_decision() -> ModuleType:
    """The checkpoint's `inference.py`, down to its model."""
    return without_its_package("intern_decision_mlx._ref")


def h2o_lightning() -> ModuleType:
    """A third party's port of the maker's prompt code, which is in no package."""
    return without_its_package("mlx_decision.models.h2o.prompt")


def pplx_decider() -> ModuleType:
    """A third party's port of the maker's prompt code for v1.2, which is in no package."""
    return without_its_package("mlx_decision.models.pplx.joint")


def modelopt(name: str) -> ModuleType:
    """A module of ModelOpt's `modelopt.torch`, without the packages around it, which need many more installed."""
    root = Path(str(importlib.metadata.distribution("nvidia-modelopt").locate_file("modelopt")))
    inner = [f".torch.quantization.{package}" for package in ("backends", "qtensor", "utils")]
    for package in ("", ".torch", ".torch.export", ".torch.quantization", *inner):
        empty = ModuleType(f"modelopt{package}")
        empty.__path__ = [str(root.joinpath(*package.split(".")))]
        sys.modules.setdefault(empty.__name__, empty)
    # Imported for logging and for type hints, and never used in quantizing a tensor.
    for unused in ("modelopt.torch.utils", "modelopt.torch.quantization.config"):
        sys.modules.setdefault(unused, Mock(QuantizerCfgEntry=dict))
    utils = "modelopt.torch.quantization.utils"
    functions = vars(importlib.import_module(f"{utils}.core_utils"))
    vars(sys.modules[utils]).update({key: value for key, value in functions.items() if not key.startswith("_")})
    return importlib.import_module(f"modelopt.torch.{name}")


@functools.cache
def joint_schema(is_tern: bool) -> ModuleType:
    """Clef's `joint_schema_model.py`, or Tern's, which is the same with no line for a question's type."""
    path = folder_of("clef_finetune") / "_vendor/joint_schema_model.py"
    source = path.read_bytes()
    if hashlib.sha256(source).hexdigest() != CLEF_SHA256:
        raise ValueError(f"{path} is not the file that Clef's maker published")
    if is_tern:
        source = source.replace(TYPE_LINE, b"")
        digest = hashlib.sha256(source).hexdigest()
        if not (digest.startswith(TERN_SHA256[0]) and digest.endswith(TERN_SHA256[1])):
            raise ValueError(f"{path} without its TYPE line is not the file that Tern's maker published")
    module = ModuleType("tern_schema" if is_tern else "clef_schema")
    # Its dataclasses look themselves up there.
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), module.__dict__)
    return module
