"""What a plan is for: serving requests, or training on a number of tokens.

A plan is a variant. A goal gives the steps that it consists of, and its figures from their times.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from paradnn.arrays import Floats
from paradnn.estimation.datasheet.constants import Constants, Software
from paradnn.estimation.datasheet.step_parts import by_bound
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.variant import Variant
from paradnn.units import SECONDS_PER_HOUR

# A matmul over this many tokens is bound by its arithmetic on every chip.
BUSY_TOKENS = 1024
# Each plan's figures, by the name of their column.
Figures = dict[str, Floats]


@dataclass(frozen=True)
class Serving:
    """A steady state, in which each answer that ends is replaced by a new prompt at once.

    A plan's `batch_size` is the number of requests in flight.
    """

    prompt: int
    answer: int
    max_ttft: float = math.inf
    max_tpot: float = math.inf
    software: ClassVar = Software.SERVING
    # The axes that a search may set.
    searched: ClassVar = (
        *("batch_size", "devices", "parallelism", "tensor_devices"),
        *("quantization", "cache_dtype"),
    )

    def plan(self, variant: Variant) -> Variant:
        """An answer is half written, on average."""
        return variant.having(mode="decode", length=self.prompt + self.answer // 2)

    def steps(self, plan: Variant) -> tuple[Variant, ...]:
        """Of one server: decoding, the prefill of one prompt, and that of several.

        A prompt joins a step that reads the weights anyway. So it delays the other requests only
        by its share of a prefill that is large enough to keep the chip busy.
        """
        decode = one_server(plan)
        prefill = decode.having(mode="infer", length=self.prompt, batch_size=decode.replicas)
        return decode, prefill, prefill.having(batch_size=decode.replicas * self._prompts_at_once)

    @property
    def _prompts_at_once(self) -> int:
        return math.ceil(BUSY_TOKENS / self.prompt)

    def memory(self, plans: Sequence[Variant], steps: list[Floats]) -> Floats:
        """Each array has the columns of `Memory`. Every request has room for its whole answer."""
        (weights, optimizer, cache, activations), prefill = steps[0].T, steps[2].T
        longest = self.prompt + self.answer
        growth = [_cache_size(plan, longest) / _cache_size(plan, plan["length"]) for plan in plans]
        largest = np.maximum(activations, prefill[-1])
        return np.column_stack([weights, optimizer, cache * growth, largest])

    def sizes(self, plans: Sequence[Variant], steps: list[list[Variant]]) -> Figures:
        """What `figures` needs of the plans. It is the same on every chip."""
        return {
            "in_flight": np.array([plan["batch_size"] for plan in plans], float),
            "decoded": np.array([step["batch_size"] / step.replicas for step in steps[0]]),
        }

    def figures(
        self, sizes: Figures, parts: list[Floats], stack: Constants
    ) -> tuple[Figures, Figures]:
        """With the seconds that each cause adds to a token."""
        decode, prefill, several = parts[0], parts[1].sum(axis=1), parts[2].sum(axis=1)
        causes = by_bound(decode)
        on_host = host_seconds(stack, sizes["decoded"])
        causes["overhead"] = causes["overhead"] + on_host
        # While one answer is written, each of the other requests is replaced once.
        prompts = (sizes["decoded"] - 1) * several / self._prompts_at_once
        causes["prompts"] = prompts / self.answer
        per_token = np.sum(list(causes.values()), axis=0)
        # A prompt waits for the step that is under way, and its prefill gives the first token.
        waiting = (sizes["decoded"] > 1) * decode.sum(axis=1) + causes["prompts"]
        first = waiting + prefill + on_host
        request = first + (self.answer - 1) * per_token
        return {
            "time_to_first_token": first,
            "time_per_output_token": per_token,
            "tokens_per_second": sizes["in_flight"] * self.answer / request,
            "prompt_share": (prompts + prefill) / request,
            # Of whichever limit it comes nearer to.
            "limit_share": np.maximum(first / self.max_ttft, per_token / self.max_tpot),
        }, causes | {"prompts": (prompts + prefill) / self.answer}


def host_seconds(stack: Constants, requests: Floats) -> Floats:
    """What a server adds to a step, to schedule it and to sample and send each request's token."""
    return stack["step_overhead"] + stack["request_overhead"] * requests


def one_server(plan: Variant) -> Variant:
    """Replicas that split the batch by `data` are servers of their own."""
    if plan["parallelism"] != "data" or plan.device_count == 1:
        return plan
    devices = plan.tensor_devices
    return plan.having(
        batch_size=plan["batch_size"] // plan.replicas,
        devices=devices,
        parallelism="tensor" if devices > 1 else "data",
        tensor_devices=1,
    )


def _cache_size(plan: Variant, length: int) -> int:
    """The positions in all layers' caches, in proportion. A state has the same size at any."""
    if not plan.built_in:
        return length
    if plan.family != "llm":
        return 1
    kinds = LlmSizes.of(plan.having(length=length)).layer_kinds()
    return sum(kind.window or length for kind in kinds)


@dataclass(frozen=True)
class Training:
    tokens: float
    software: ClassVar = Software.TRAINING
    searched: ClassVar = (
        *("batch_size", "devices", "parallelism", "tensor_devices"),
        *("accumulation", "remat", "quantization"),
    )

    def plan(self, variant: Variant) -> Variant:
        return variant.having(mode="train")

    def steps(self, plan: Variant) -> tuple[Variant, ...]:
        return (plan,)

    def memory(self, plans: Sequence[Variant], steps: list[Floats]) -> Floats:
        return steps[0]

    def sizes(self, plans: Sequence[Variant], steps: list[list[Variant]]) -> Figures:
        return {"tokens": np.array([plan["batch_size"] * plan["length"] for plan in plans], float)}

    def figures(
        self, sizes: Figures, parts: list[Floats], stack: Constants
    ) -> tuple[Figures, Figures]:
        seconds = parts[0].sum(axis=1)
        rate = sizes["tokens"] / seconds
        figures = {"step_seconds": seconds, "tokens_per_second": rate}
        return figures | {"hours": self.tokens / rate / SECONDS_PER_HOUR}, by_bound(parts[0])


Goal = Serving | Training
