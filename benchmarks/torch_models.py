"""The three families in PyTorch at its best, timed on request.

`step_speed.py` runs this as a process of its own, which needs PyTorch and nothing else.
Each line of input is a JSON request, answered by one line of output.
"""

import json
import statistics
import sys
import time

import torch
from torch import nn
from torch.nn import functional


def fc(layers, nodes, input_size, output_size, batch_size):
    stack = []
    for inner in [input_size] + [nodes] * (layers - 1):
        stack += [nn.Linear(inner, nodes), nn.ReLU(inplace=True)]
        nn.init.kaiming_normal_(stack[-2].weight)
    model = nn.Sequential(*stack, nn.Linear(nodes, output_size))
    return model, torch.randn(batch_size, input_size), torch.randint(output_size, (batch_size,))


def conv_norm(inner, width, kernel, stride=1):
    conv = nn.Conv2d(inner, width, kernel, stride, kernel // 2, bias=False)
    return [conv, nn.BatchNorm2d(width)]


class Block(nn.Module):
    def __init__(self, bottleneck, inner, width, stride, project):
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.width = 4 * width if bottleneck else width
        if bottleneck:
            path = [*conv_norm(inner, width, 1), relu, *conv_norm(width, width, 3, stride), relu]
            path += conv_norm(width, self.width, 1)
        else:
            path = [*conv_norm(inner, width, 3, stride), relu, *conv_norm(width, width, 3)]
        self.path = nn.Sequential(*path)
        self.shortcut = nn.Sequential(*conv_norm(inner, self.width, 1, stride) if project else [])

    def forward(self, x):
        y = self.path(x)
        y += self.shortcut(x)
        return functional.relu(y, inplace=True)


def cnn(block, blocks, filters, image_size, output_size, batch_size):
    stack = [*conv_norm(3, filters, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inner = filters
    for group in range(4):
        for number in range(blocks):
            stride = 2 if group and not number else 1
            stack.append(Block(block == "bottleneck", inner, filters << group, stride, not number))
            inner = stack[-1].width
    side = -(-image_size // 32)
    window = min(7, side)
    stack += [nn.AvgPool2d(window, 1), nn.Flatten()]
    stack.append(nn.Linear(inner * (side - window + 1) ** 2, output_size))
    images = torch.randn(batch_size, 3, image_size, image_size)
    return (
        nn.Sequential(*stack).to(memory_format=torch.channels_last),
        images.contiguous(memory_format=torch.channels_last),
        torch.randint(output_size, (batch_size,)),
    )


class Rnn(nn.Module):
    def __init__(self, cell, layers, width, vocabulary):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.cells = {"basic": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[cell](width, width, layers)
        self.out = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        return self.out(self.cells(self.embed(tokens))[0]).flatten(0, 1)


def rnn(cell, layers, embedding_size, length, vocab_size, batch_size):
    tokens = torch.randint(vocab_size, (length, batch_size))
    labels = torch.randint(vocab_size, (length * batch_size,))
    return Rnn(cell, layers, embedding_size, vocab_size), tokens, labels


FAMILIES = {"fc": fc, "cnn": cnn, "rnn": rnn}


def make_inference(model, inputs, dtype, compiled):
    """With the weights in the step's dtype, as paradnn holds them."""
    model = model.eval().to(dtype)
    model = torch.compile(model) if compiled else model
    return torch.inference_mode()(lambda: model(inputs))


def make_step(family, axes, mode, device, dtype, compiled):
    torch.manual_seed(0)
    model, inputs, labels = (part.to(device) for part in FAMILIES[family](**axes))
    dtype = getattr(torch, dtype)
    inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
    if mode == "infer":
        return make_inference(model, inputs, dtype, compiled and family != "rnn")
    optimizer = torch.optim.RMSprop(
        model.parameters(), 1e-7, alpha=0.9, eps=1.0, momentum=0.9, foreach=True
    )

    def loss():
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            return functional.cross_entropy(model(inputs).float(), labels)

    update = optimizer.step
    if compiled:
        update = torch.compile(update)
        # The fused recurrent layers are library calls, which the compiler does not take.
        loss = loss if family == "rnn" else torch.compile(loss)

    def step():
        optimizer.zero_grad()
        loss().backward()
        update()

    return step


def median_seconds(step, device, seconds):
    def block(steps):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    steps = max(round(0.02 / (first := block(1))), 1)
    # A long step needs no warm-up for the caches.
    samples, end = [first] * (first > 0.2), time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(block(steps))
    return statistics.median(samples)


def main():
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    torch.backends.cudnn.benchmark = True
    steps = {}
    for line in sys.stdin:
        request = json.loads(line)
        device = request["device"]
        if request["task"] == "build":
            torch.compiler.reset()
            model = request["family"], request["axes"], request["mode"], device
            steps = {
                f"{way} {dtype}": make_step(*model, dtype, way == "compiled")
                for way in request["ways"]
                for dtype in request["dtypes"]
            }
            for step in [*steps.values()] * 2:
                step()
            answer = None
        elif request["task"] == "version":
            answer = f"PyTorch {torch.__version__}"
        else:
            answer = {
                way: median_seconds(s, device, request["seconds"]) for way, s in steps.items()
            }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
