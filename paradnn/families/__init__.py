"""The built-in families: Flax modules whose fields are their axes."""

from collections.abc import Callable

from flax import linen as nn

from paradnn.families.cnn import Cnn
from paradnn.families.fc import Fc
from paradnn.families.real import real_model
from paradnn.families.rnn import Rnn
from paradnn.families.transformer import Transformer

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "fc": Fc,
    "cnn": Cnn,
    "rnn": Rnn,
    "transformer": Transformer,
    "real": real_model,
}
