"""Keeps the end of the interpreter, and a fork, from crashing into a node that is still open."""

import atexit
import ctypes
import os

from ._ffi import kinlog_ffi as ffi


def install_hooks() -> None:
    atexit.register(_prepare_to_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_disown_handles)


def _prepare_to_exit() -> None:
    # A thread of Rust's that entered the interpreter during its shutdown would abort the process.
    ffi.ffi_stop_callbacks()
    _disown_handles()
    # Freeing a call that still waits runs a callback, which the last collection may have freed
    # first. This reference is never given back, and so keeps both.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(ffi))))


def _disown_handles() -> None:
    """Stops releasing handles. Releasing a node's last one closes it, and writes to its folder."""
    for kind in vars(ffi).values():
        if isinstance(kind, type) and "_uniffi_clone_handle" in vars(kind):
            setattr(kind, "__del__", lambda self: None)  # noqa: B010 - mypy knows no such method.
