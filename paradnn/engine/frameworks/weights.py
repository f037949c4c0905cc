"""Values for the weights of a PyTorch or Keras model, whose matrices are never initialised.

Their own initialisers often give zeros or values that fade with depth, and hardware runs faster on
zeros.
"""

from typing import Any

import numpy as np

from paradnn.families.initialisers import BIAS, Normal


def for_matrix(inputs_per_output: int) -> Normal:
    return Normal(1 / max(inputs_per_output, 1))


def for_vector(own: Any) -> Any:
    """It keeps its own value, since a scale or a decay rate may have to be positive."""
    is_floating = not np.issubdtype(own.dtype, np.integer) and own.dtype != bool
    return BIAS if is_floating and not own.any() else own
