"""`dlrm`, against NumPy and a dense gradient."""

import jax
import numpy as np
from helpers import variant

from paradnn.costs.closed_forms import closed_form, least_bytes
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.engine.tracing.model import cross_entropy
from paradnn.protocol import Job

# Two tables of 20,000 rows of 8, three lookups, one layer of 16, and a batch of 4.
SMALL = variant("dlrm", 2, 20_000, 8, 3, 1, 16, 4, optimizer="sgd")


def test_the_logits_are_numpys():
    step = trace(Job(SMALL.having(mode="infer"))).step
    fixed = jax.tree.map(np.asarray, fill(step)[1])
    params, (features, ids) = fixed["params"], fixed["inputs"]

    def mlp(name, x):
        first, last = params[f"{name}_input"]["Dense_0"], params[f"{name}_output"]
        return np.maximum(x @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"]

    bottom = np.maximum(mlp("bottom", features), 0)
    a, b = (params[f"table_{n}"][ids[:, n]].sum(1) for n in (0, 1))
    pairs = [(left * right).sum(1) for left, right in ((a, bottom), (b, bottom), (b, a))]
    found = jax.jit(step.model.apply)(params, {}, (features, ids))[0]
    np.testing.assert_allclose(found, mlp("top", np.column_stack([bottom, *pairs])), atol=1e-5)
    assert ids.max() > 10_000


def test_training_updates_the_touched_rows_alone_and_by_their_whole_gradient():
    program = compile_program(trace(Job(SMALL), learning_rate=0.5))
    carried, fixed = fill(program.step)
    features, ids = fixed["inputs"]
    fixed["inputs"] = features, ids.at[1].set(ids[0])

    def loss(params):
        return cross_entropy(
            program.step.model.apply(params, {}, fixed["inputs"])[0], fixed["labels"]
        )

    before = jax.tree.map(np.array, carried["params"])
    expected = jax.tree.map(lambda w, g: w - 0.5 * g, before, jax.jit(jax.grad(loss))(before))
    leaves = program.code(jax.tree.leaves(carried), jax.tree.leaves(fixed))
    after = jax.tree.unflatten(jax.tree.structure(carried), leaves)["params"]
    for found, wanted in zip(*map(jax.tree.leaves, (after, expected)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    changed = np.flatnonzero((before["table_1"] != after["table_1"]).any(axis=1))
    assert set(changed) == set(np.asarray(fixed["inputs"][1])[:, 1].flat)
    # Neither a gradient of a table nor a copy of one is ever made.
    assert program.code.memory_analysis().temp_size_in_bytes < before["table_1"].nbytes / 10


def test_a_steps_costs_do_not_grow_with_the_tables():
    small, large = (SMALL.having(optimizer="adam", rows=rows) for rows in (100, 10**6))
    assert closed_form(small).bytes == closed_form(large).bytes
    dense = (14 * 16 + 17 * 8) + (12 * 16 + 17 * 2)
    assert closed_form(large).params == 2 * 10**6 * 8 + dense
    assert least_bytes(large) == 4 * (
        2 * 10**6 * 8 + 3 * dense + large["batch_size"] * (13 + 2 * 3)
    )
