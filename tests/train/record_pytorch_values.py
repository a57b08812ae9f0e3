#!/usr/bin/env python3
"""Rewrites pytorch_values.txt, which pytorch_values_test.cpp reads. It needs PyTorch 2.14."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.optim import swa_utils

torch.set_default_dtype(torch.float64)
lines: list[str] = []


def note(name: str, *parts: Any) -> None:
    numbers = torch.cat([torch.as_tensor(part).detach().flatten().double() for part in parts])
    lines.append(f"{name}: " + " ".join(f"{number:.15g}" for number in numbers.tolist()))


def wave(*sizes: int, phase: float = 0) -> torch.Tensor:
    return (torch.arange(torch.Size(sizes).numel()) * 1.7 + phase + 0.5).sin().view(sizes)


def fill(module: nn.Module, phase: float = 0) -> None:
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point():
                tensor.copy_(wave(*tensor.shape, phase=phase))


def optimizer(name: str, kind: Callable[..., Any], **options: Any) -> None:
    w = wave(19).requires_grad_()
    stepper = kind([w], **options)
    for step in range(12):
        w.grad = w.detach().square() - wave(19, phase=step)
        stepper.step()
    note(name, w)


def schedule(name: str, make: Callable[[Any], Any]) -> None:
    groups = [{"params": [torch.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.5)]
    sgd = optim.SGD(groups, momentum=0.5)
    stepper, seen = make(sgd), []
    for _ in range(14):
        seen += [sgd.param_groups[0]["lr"], sgd.param_groups[1]["lr"], sgd.param_groups[1]["momentum"]]
        sgd.step()
        stepper.step()
    note(name, seen)


def module(name: str, layer: nn.Module, *sizes: int) -> None:
    fill(layer)
    x = wave(*sizes, phase=1).requires_grad_()
    y = layer(x) + layer(x * 2).square()
    (y * wave(*y.shape, phase=2)).sum().backward()
    note(name, y, x.grad, *(p.grad for p in layer.parameters()), *layer.buffers(), layer.eval()(x))


def average(name: str, **options: Any) -> None:
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    averaged = swa_utils.AveragedModel(model, **options)
    for step in range(4):
        fill(model, phase=step)
        averaged.update_parameters(model)
    note(name, *averaged.module.parameters(), *averaged.module.buffers())


optimizer("RAdam", optim.RAdam)
optimizer("RAdam/decay", optim.RAdam, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1)
optimizer("RAdam/decoupled", optim.RAdam, lr=0.1, weight_decay=0.1, decoupled_weight_decay=True)
optimizer("NAdam", optim.NAdam)
optimizer("NAdam/decay", optim.NAdam, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1, momentum_decay=0.5)
optimizer("NAdam/decoupled", optim.NAdam, lr=0.1, betas=(0.0, 0.9), weight_decay=0.1, decoupled_weight_decay=True)
optimizer("Adadelta", optim.Adadelta)
optimizer("Adadelta/decay", optim.Adadelta, lr=0.5, rho=0.7, eps=1e-3, weight_decay=0.1)

schedule("ExponentialLR", lambda o: schedules.ExponentialLR(o, 0.9))
schedule("MultiStepLR", lambda o: schedules.MultiStepLR(o, [9, 3, 3], 0.5))
schedule("LinearLR", schedules.LinearLR)
schedule("LinearLR/falling", lambda o: schedules.LinearLR(o, 1.0, 0.0, 10))
schedule("WarmRestarts", lambda o: schedules.CosineAnnealingWarmRestarts(o, 4))
schedule("WarmRestarts/growing", lambda o: schedules.CosineAnnealingWarmRestarts(o, 2, 2, 0.01))
schedule("OneCycleLR", lambda o: schedules.OneCycleLR(o, 2.0, 14))
schedule(
    "OneCycleLR/three phases",
    lambda o: schedules.OneCycleLR(o, [1.0, 3.0], 14, pct_start=0.25, anneal_strategy="linear", three_phase=True),
)
schedule("OneCycleLR/rates alone", lambda o: schedules.OneCycleLR(o, 2.0, 20, cycle_momentum=False, div_factor=4))
schedule(
    "SequentialLR",
    lambda o: schedules.SequentialLR(
        o,
        [schedules.LinearLR(o, 0.1, 1.0, 3), schedules.ExponentialLR(o, 0.5), schedules.CosineAnnealingLR(o, 8)],
        [3, 7],
    ),
)

module("RMSNorm", nn.RMSNorm([2, 3]), 2, 2, 3)
module("RMSNorm/plain", nn.RMSNorm(3, 0.1, elementwise_affine=False), 2, 3)
module("weight_norm", nn.utils.weight_norm(nn.Linear(3, 2)), 2, 3)
module("weight_norm/columns", nn.utils.weight_norm(nn.Conv1d(2, 3, 2), dim=1), 1, 2, 3)
module("weight_norm/whole", nn.utils.weight_norm(nn.Linear(3, 2), dim=-1), 2, 3)
module("spectral_norm", nn.utils.spectral_norm(nn.Linear(3, 2)), 2, 3)
module("spectral_norm/transposed", nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2), n_power_iterations=2), 1, 2, 3)

average("AveragedModel")
average("AveragedModel/decay", multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.75), use_buffers=True)

Path(__file__).with_name("pytorch_values.txt").write_text("\n".join(lines) + "\n")
