"""When a language model's loss is computed in chunks of tokens, and in how many."""

import math

from paradnn.spec.variant import Variant

CHUNKED_LOSS = "chunked-loss"
# A chunk has this many logits, which are 256 MB in float32.
CHUNK_LOGITS = 2**26
# Each chunk reads the output layer and adds to its gradient, which fewer tokens would not repay.
FEWEST_CHUNK_TOKENS = 1024


def loss_chunks(variant: Variant) -> int:
    """On each replica. 1 is all of the logits at once."""
    if not (variant.family == "llm" and variant.built_in and variant["mode"] == "train"):
        return 1
    tokens: float = variant.pass_batch_size * variant["length"] / variant.replicas
    in_chunk: float = max(CHUNK_LOGITS / variant["vocab_size"], FEWEST_CHUNK_TOKENS)
    return math.ceil(tokens / in_chunk)
