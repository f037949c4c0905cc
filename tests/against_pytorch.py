"""Holding a translated module against PyTorch itself. `benchmarks/model_zoo.py` uses it too."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from helpers import variant
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

from paradnn.engine.formulations import reformulate
from paradnn.engine.frameworks.pytorch import adapter, exporting
from paradnn.engine.frameworks.pytorch.translating import KNOWN, stored_orders
from paradnn.engine.tracing.counting import count_costs

BATCH = 3


def _convolution_backward(grad, x, weight, *others, **_):
    """PyTorch's own formula counts a grouped convolution's weight gradient once for each group."""
    transposed, wanted = others[4], others[-1]
    return conv_flop_count(x, weight, grad, transposed) * sum(wanted[:2])


CORRECTED = {torch.ops.aten.convolution_backward: _convolution_backward}


class Translated:
    """The module as a `Model`, with the module's own weights and inputs."""

    def __init__(self, module, batch_size=BATCH):
        self.module, self.step = module, exporting._Step(module)
        torch.manual_seed(0)
        self.torch_inputs = module.inputs(batch_size)
        self.graph = adapter.simplified(exporting.export(module, batch_size, KNOWN))
        arrays = [each.numpy() for each in exporting._tensors(self.torch_inputs)]
        self.model = adapter.as_model(self.graph, jnp.float32, module.training, lambda: arrays)
        self.params = self.in_our_order(lambda weight: weight)
        self.state = jax.tree.map(np.copy, self.model.host_values()["state"])
        self.inputs = list(map(jnp.asarray, arrays))

    def in_our_order(self, of_weight):
        own = dict(self.step.named_parameters(remove_duplicate=False))
        return {
            name.text: of_weight(own[name.text]).detach().numpy().transpose(order)
            for name, order in stored_orders(self.graph).items()
        }

    def flops(self):
        mode = "train" if self.module.training else "infer"
        return count_costs(variant("fc", 1, 1, 1, 1, BATCH, mode=mode), self.model).costs.flops

    def pytorch_flops(self):
        # The counter knows neither the CPU's fused attention nor oneDNN's recurrent layers.
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            FlopCounterMode(display=False, custom_mapping=CORRECTED) as counter,
        ):
            outputs = self.step(self.torch_inputs)
            if self.module.training:
                sum(each.sum() for each in outputs).backward()
        return counter.get_total_flops()


def assert_close(ours, theirs, tolerance, name, floor=0.0):
    theirs = theirs.detach().numpy() if torch.is_tensor(theirs) else theirs
    scale = max(np.abs(theirs).max(initial=0), floor)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_agrees(module, target=None, tolerance=2e-4):
    """In its outputs, its gradients, its buffers after the call, and its count of parameters.

    With `target`, it runs with that device's kernel rewrites.
    """
    both = Translated(module)
    model = both.model if target is None else reformulate(both.model, target, set())
    assert model.param_count == sum(each.numel() for each in module.parameters())
    module.zero_grad()
    expected = both.step(both.torch_inputs)
    directions = [torch.randn(each.shape) for each in expected]
    total = sum((each * along).sum() for each, along in zip(expected, directions, strict=True))
    if total.requires_grad:
        total.backward()

    def projected(params):
        outputs, state = model.apply(params, both.state, both.inputs)
        pairs = zip(outputs, directions, strict=True)
        return sum((each * along.numpy()).sum() for each, along in pairs), (outputs, state)

    gradients, (outputs, state) = jax.jit(jax.grad(projected, has_aux=True))(both.params)
    for place, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
        assert_close(ours, theirs, tolerance, f"output {place}")
    wanted = both.in_our_order(lambda w: torch.zeros_like(w) if w.grad is None else w.grad)
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = max((np.abs(each).max() for each in wanted.values()), default=0) / 100
    for name, gradient in gradients.items():
        assert_close(gradient, wanted[name], 10 * tolerance, name, floor)
    for name, buffer in both.step.named_buffers():
        if name in state:
            assert_close(state[name], buffer, tolerance, name)
    return both
