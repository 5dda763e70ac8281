"""What the Python tests of importing share: the library, and recording an exported program."""

import ctypes as c
import os
import sys
import warnings
from pathlib import Path

import torch

SOURCES = Path(__file__).resolve().parents[2]
sys.path.insert(1, str(SOURCES / "tests" / "oracle"))
from binding import Reel, ReelError, Session  # noqa: E402

__all__ = ["SOURCES", "Function", "ReelError", "new_session", "open_module", "record"]

warnings.simplefilter("ignore")
torch.set_num_threads(1)
REEL = Reel(Path(os.environ["REEL_BUILD_DIR"]) / "libreel.so.1", SOURCES / "include" / "reel")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def new_session():
    return Session(REEL, os.environ.get("REEL_TEST_DEVICE", "cpu"))


def open_module(session, path):
    module = REEL.module_open(session.context, str(path))
    session.check()
    return module


def record(session, module, inputs, name=""):
    """All of the module's outputs, as tensors of the session's tape."""
    outputs = (c.c_void_p * REEL.module_output_count(module))()
    REEL.nn_module(session.tape, module, name, list(inputs), len(inputs), outputs, len(outputs))
    session.check()
    return list(outputs)
