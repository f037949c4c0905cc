"""Sharding, pipelines, recomputation, feeding and the device loop change no result."""

import functools

import jax
import numpy as np
import optax
import pytest
from helpers import variant

from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.optimizers import OPTIMIZERS, optimise
from paradnn.engine.step.pipeline import in_stages
from paradnn.engine.step.values import fill
from paradnn.engine.timing.feeding import FedStepper
from paradnn.engine.timing.timer import Stepper
from paradnn.protocol import Failure, Job
from paradnn.spec.validity import why_invalid

MODELS = {
    "fc": ("fc", 8, 16, 8, 4, 8),
    "cnn": ("cnn", "residual", 1, 4, 33, 4, 8),
    "rnn": ("rnn", "lstm", 2, 8, 3, 4, 8),
    "transformer": ("transformer", 4, 8, 2, 4, 8, True, 8),
    # Its experts' turns do not start anew with each sequence, and it has one key head.
    "llm": ("llm", 2, 16, 4, 1, 4, 8, 12, 5, False, 4, 1, 8),
    "dlrm": ("dlrm", 2, 50, 4, 3, 1, 8, 8),
}


def job_of(family, steps_per_call=1, **axes):
    return Job(
        variant(*MODELS[family], optimizer="momentum", **axes),
        formulations=family == "llm",
        steps_per_call=steps_per_call,
    )


@functools.cache
def start(family):
    return jax.tree.map(np.array, fill(trace(job_of(family)).step)[0]["params"])


@functools.cache
def after(family, calls=2, **axes):
    job = job_of(family, **axes)
    program = compile_program(trace(job, learning_rate=0.02))
    carried, fixed = fill(program.step)
    if job.variant["parallelism"] == "pipeline":
        shardings = jax.tree.map(lambda leaf: leaf.sharding, carried["params"])
        carried["params"] = jax.device_put(in_stages(start(family), 4), shardings)
    stepper = Stepper(program.code, *map(jax.tree.leaves, (carried, fixed)))
    stepper = FedStepper(program.step, stepper) if job.variant["feed"] == "host" else stepper
    stepper(calls)
    return jax.tree.unflatten(jax.tree.structure(carried), list(map(np.array, stepper.carried)))


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(f, marks=[pytest.mark.slow] if f in ("cnn", "transformer") else [])
        for f in ("fc", "cnn", "rnn", "transformer")
    ],
)
def test_four_devices_give_one_devices_loss_and_weights(family):
    assert not np.allclose(
        *(jax.tree.leaves(p)[0] for p in (after(family)["params"], start(family))), atol=1e-5
    )
    assert_same(after(family, devices=4), after(family))
    assert_same(after(family, devices=4, parallelism="fsdp", remat=True), after(family))


@pytest.mark.parametrize(("family", "remat"), [("fc", False), ("fc", True), ("transformer", True)])
@pytest.mark.slow
def test_a_pipeline_does_too(family, remat):
    found = after(family, devices=4, parallelism="pipeline", microbatches=2, remat=remat)
    expected = jax.tree.map(np.array, in_stages(after(family)["params"], 4))
    if family == "fc":
        # The slot of the first layer, which is outside the stack, holds an unused copy.
        for unused, leaf in zip(
            *(jax.tree.leaves(p["stages"][0]) for p in (found["params"], expected)), strict=True
        ):
            leaf[0] = unused[0]
    assert_same((found["result"], found["params"]), (after(family)["result"], expected))


@pytest.mark.parametrize(
    "layout",
    [
        dict(parallelism="tensor"),
        dict(parallelism="data", tensor_devices=2, accumulation=2),
        dict(parallelism="fsdp", tensor_devices=2, remat=True),
        dict(parallelism="expert"),
        dict(parallelism="expert", tensor_devices=2),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_layout_of_a_language_model_does_too(layout):
    assert_same(after("llm", devices=4, **layout), after("llm"))
    if layout["parallelism"] != "data":
        params = trace(job_of("llm", devices=4, **layout)).step.carried["params"]
        matrices = params["layer_0"]["experts"]["up"]["kernel"]
        assert np.prod(matrices.sharding.shard_shape(matrices.shape)) == matrices.size / 4


@pytest.mark.parametrize("family", ["fc", pytest.param("dlrm", marks=pytest.mark.slow)])
def test_accumulating_gives_the_step_of_the_whole_batch(family):
    assert_same(after(family, accumulation=4, devices=2), after(family))


@pytest.mark.parametrize(
    "axes",
    [{"remat": True}, {"feed": "host", "devices": 2}, {"steps_per_call": 2, "calls": 1}],
    ids=str,
)
def test_recomputing_feeding_and_looping_do_too(axes):
    assert_same(after("fc", **axes), after("fc"))


def test_an_inference_loop_gives_the_same_outputs():
    assert_same(after("fc", mode="infer", steps_per_call=3), after("fc", mode="infer"))


def test_fsdp_divides_the_state():
    def held(**axes):
        leaves = jax.tree.leaves(trace(job_of("fc", devices=4, **axes)).step.carried["slots"])
        return sum(np.prod(leaf.sharding.shard_shape(leaf.shape)) for leaf in leaves)

    assert held(parallelism="fsdp") == held() / 4


@pytest.mark.parametrize(
    ("family", "axes", "words"),
    [
        ("fc", {"devices": 8}, "JAX has 4"),
        ("fc", {"devices": 3}, "does not divide among 3 devices"),
        ("fc", {"microbatches": 2}, "need parallelism"),
        ("fc", {"parallelism": "pipeline", "microbatches": 3}, "3 microbatches"),
        ("fc", {"parallelism": "pipeline", "devices": 4, "layers": 6}, "6 layers"),
        ("cnn", {"parallelism": "pipeline"}, "only fc and transformer"),
    ],
)
def test_what_does_not_divide_is_invalid(family, axes, words):
    assert why_invalid(variant(*MODELS[family]), 4) is None
    assert words in why_invalid(variant(*MODELS[family]).having(**axes), 4)


def test_missing_devices_are_refused():
    with pytest.raises(Failure, match="JAX has 4"):
        trace(job_of("fc", devices=8))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_array_by_array_is_optaxs(name):
    optimizer, random = OPTIMIZERS[name](0.1), np.random.default_rng(0)
    params = {
        key: random.normal(size=n).astype("f") for key, n in zip("abc", (3, 3, 2), strict=True)
    }
    ours = theirs = params, optimizer.init(params)
    for _ in range(2):
        ours = jax.jit(functools.partial(optimise, optimizer))(*ours, params)
        updates, slots = jax.jit(optimizer.update)(params, theirs[1])
        theirs = optax.apply_updates(theirs[0], updates), slots
    assert_same(ours, theirs)


def test_a_long_block_on_several_cpu_devices_never_fills_their_queues(monkeypatch):
    program = compile_program(trace(job_of("fc", devices=4)))
    events, wait = [], jax.block_until_ready
    arrays = map(jax.tree.leaves, fill(program.step))
    stepper = Stepper(lambda *trees: events.append("s") or program.code(*trees), *arrays)
    monkeypatch.setattr(jax, "block_until_ready", lambda tree: events.append(" ") or wait(tree))
    stepper(200)
    queued = [len(steps) for steps in "".join(events).split()]
    assert sum(queued) == 200
    assert max(queued) < 32
