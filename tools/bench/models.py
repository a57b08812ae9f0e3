#!/usr/bin/env python3
"""The steps of models.cpp in eager PyTorch, with the same flags, weights, inputs and output."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PRIME = 2147483647


class Noise:
    def __init__(self, device: torch.device) -> None:
        self.device, self.draws = device, 0

    def hashes(self, sizes: Sequence[int]) -> Tensor:
        hashes = torch.arange(math.prod(sizes), device=self.device) * 48271 % PRIME
        for _ in range(2):
            self.draws += 1
            hashes = (hashes * hashes + self.draws * 1000003) % PRIME
        return hashes.view(sizes)

    def below(self, bound: int, sizes: Sequence[int]) -> Tensor:
        return self.hashes(sizes) % bound

    def uniform(self, deviation: float, sizes: Sequence[int]) -> Tensor:
        return (self.hashes(sizes).float() * (2 / PRIME) - 1) * (deviation * math.sqrt(3))


@dataclass
class Task:
    model: nn.Module
    loss: Callable[[], Tensor]
    optimizer: torch.optim.Optimizer
    clips: bool


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).split(x.size(2), 2)
        q, k, v = (part.view(x.size(0), x.size(1), self.heads, -1).transpose(1, 2) for part in parts)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


def initialize(model: nn.Module, noise: Noise, deviation_of: Callable[[Tensor], float]) -> None:
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1:
                parameter.copy_(noise.uniform(deviation_of(parameter), parameter.shape))
            if name.endswith("bias"):
                parameter.zero_()


def gpt2(size: argparse.Namespace, device: torch.device) -> Task:
    with device:
        words, places = nn.Embedding(size.words, size.width), nn.Embedding(size.length, size.width)
        blocks = [TransformerBlock(size.width, size.heads) for _ in range(size.layers)]
        body = nn.Sequential(*blocks, nn.LayerNorm(size.width))
    model = nn.ModuleList([words, places, body])

    noise = Noise(device)
    initialize(model, noise, lambda _: 0.02)
    tokens = noise.below(size.words, [size.batch, size.length])
    targets = noise.below(size.words, [size.batch * size.length])

    def loss() -> Tensor:
        x = words(tokens) + places(torch.arange(size.length, device=device))
        return F.cross_entropy(F.linear(body(x), words.weight).flatten(0, 1), targets)

    return Task(model, loss, torch.optim.AdamW(model.parameters(), 1e-4, fused=True), True)


def convolution(channels: int, out: int, kernel: int, stride: int, rectifies: bool) -> list[nn.Module]:
    layers = [nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(out)]
    return [*layers, nn.ReLU(inplace=True)] if rectifies else layers


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *convolution(channels, width, 1, 1, True),
            *convolution(width, width, 3, stride, True),
            *convolution(width, 4 * width, 1, 1, False),
        )
        nn.init.constant_(self.body[-1].weight, 0.1)
        projects = stride != 1 or channels != 4 * width
        self.shortcut = nn.Sequential(*(convolution(channels, 4 * width, 1, stride, False) if projects else []))

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


def resnet50(size: argparse.Namespace, device: torch.device) -> Task:
    layers, channels = [*convolution(3, size.width, 7, 2, True), nn.MaxPool2d(3, 2, 1)], size.width
    for stage, blocks in enumerate(size.blocks):
        for block in range(blocks):
            layers.append(Bottleneck(channels, size.width << stage, 2 if stage > 0 and block == 0 else 1))
            channels = 4 * size.width << stage
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, size.classes))
    model.to(device, memory_format=torch.channels_last)

    noise = Noise(device)
    initialize(model, noise, lambda weight: math.sqrt(2 * weight.size(0) / weight.numel()))
    images = noise.uniform(1, [size.batch, 3, size.side, size.side]).contiguous(memory_format=torch.channels_last)
    labels = noise.below(size.classes, [size.batch])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return Task(model, lambda: F.cross_entropy(model(images), labels), optimizer, False)


def measure(task: Task, device: torch.device, steps: int) -> None:
    parameters, loss, on_gpu = list(task.model.parameters()), torch.zeros(()), device.type == "cuda"

    def forward() -> None:
        nonlocal loss
        task.optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = task.loss()

    def backward() -> None:
        loss.backward()

    def update() -> None:
        if task.clips:
            nn.utils.clip_grad_norm_(parameters, 1)
        task.optimizer.step()

    def milliseconds(*phases: Callable[[], None]) -> float:
        start = time.perf_counter()
        for phase in phases:
            phase()
        if on_gpu:
            torch.cuda.synchronize(device)
        return 1000 * (time.perf_counter() - start)

    milliseconds(forward, backward)
    figures = {"loss": loss.item(), "gradient": math.sqrt(sum(p.grad.square().sum().item() for p in parameters))}
    milliseconds(update)

    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    times = []
    for step in range(1, steps + 1):
        times.append(milliseconds(forward, backward, update))
        print(f"step {step}: {times[-1]:.2f} ms, loss {loss.item():.5g}", flush=True)
    figures["step"] = sorted(times)[steps // 2]
    figures |= {phase.__name__: milliseconds(phase) for phase in (forward, backward, update)}
    figures |= {"last_loss": loss.item(), "MiB": torch.cuda.max_memory_allocated(device) >> 20 if on_gpu else 0}
    print(*(f"{name}={value:.7g}" for name, value in figures.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = parser.add_subparsers(required=True)
    for make, sizes in [
        (gpt2, {"batch": 16, "length": 1024, "layers": 12, "width": 768, "heads": 12, "words": 50304}),
        (resnet50, {"batch": 256, "side": 224, "width": 64, "classes": 1000}),
    ]:
        flags = models.add_parser(make.__name__)
        flags.set_defaults(make=make)
        flags.add_argument("--device", type=torch.device, default="cuda")
        for name, default in (sizes | {"steps": 10}).items():
            flags.add_argument(f"--{name}", type=int, default=default)
        if make is resnet50:
            flags.add_argument("--blocks", type=int, nargs="+", default=[3, 4, 6, 3])
    options = parser.parse_args()
    print("PyTorch", torch.__version__, flush=True)
    measure(options.make(options, options.device), options.device, options.steps)


if __name__ == "__main__":
    main()
