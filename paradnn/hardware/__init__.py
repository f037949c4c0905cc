"""What is known of the hardware without claiming a device.

The verb `hardware` has this package's name, so calling the package calls the verb.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self) -> Any:
        return import_module("paradnn.api.hardware").hardware()


sys.modules[__name__].__class__ = _CallablePackage
