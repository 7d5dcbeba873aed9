"""Importing torch and Lightning makes no garbage, but sets off a second of collections."""

import gc
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if collecting:
            gc.enable()
