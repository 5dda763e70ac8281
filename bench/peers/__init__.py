"""The workloads of `reel bench` in PyTorch. Each module here lists its own in `PEERS`."""

import importlib
import pkgutil

from peers.step import Builder


def all_peers() -> dict[str, Builder]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    return {name: build for each in modules for name, build in getattr(each, "PEERS", {}).items()}
