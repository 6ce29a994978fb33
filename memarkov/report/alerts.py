"""Warnings that point at the user's own line, and progress bars."""

import inspect
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any


def users_frame() -> tuple[FrameType | None, int]:
    """The frame from which the user called into this package, and how far up the stack it is."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("memarkov", "functools"):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=users_frame()[1])


def progress(iterable: Iterable[Any] | None, description: str) -> Any:
    """A progress bar that appears only once a run has lasted a few seconds."""
    from tqdm import tqdm

    return tqdm(iterable, desc=description, delay=3, leave=False, mininterval=0.5)
