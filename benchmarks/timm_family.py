"""Any of timm's models as a family."""

import timm
import torch


class Timm(torch.nn.Module):
    def __init__(self, model: str, image_size: int = 0):
        """With 0, the images have the size that the model was trained on."""
        super().__init__()
        self.image_size = image_size
        self.network = timm.create_model(model)

    def forward(self, images):
        return self.network(images)

    def inputs(self, batch_size):
        channels, *sides = self.network.default_cfg["input_size"]
        return torch.randn(batch_size, channels, *(self.image_size or side for side in sides))
