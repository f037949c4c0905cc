"""Any of timm's models as a family."""

import timm
import torch


class Timm(torch.nn.Module):
    def __init__(self, model: str):
        super().__init__()
        self.network = timm.create_model(model)

    def forward(self, images):
        return self.network(images)

    def inputs(self, batch_size):
        return torch.randn(batch_size, *self.network.default_cfg["input_size"])
