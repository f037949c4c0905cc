"""The built-in families: Flax modules whose fields are their axes."""

from flax import linen as nn

from paradnn.families.cnn import Cnn
from paradnn.families.fc import Fc
from paradnn.families.rnn import Rnn

BUILT_IN: dict[str, type[nn.Module]] = {"fc": Fc, "cnn": Cnn, "rnn": Rnn}
