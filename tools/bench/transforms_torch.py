"""The steps of transforms.cpp in PyTorch's torch.func."""

from collections.abc import Sequence

import torch
from medians import report
from torch import Tensor, func, nn
from torch.nn import functional as F


def mlp(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for ins, outs in zip(widths, widths[1:]):
        layers += [nn.Tanh(), nn.Linear(ins, outs)]
    return nn.Sequential(*layers[1:]).requires_grad_(False)


def example_gradients(name: str, net: nn.Module, inputs: Tensor) -> None:
    labels = torch.randint(10, (len(inputs),))
    parameters = {key: value.detach() for key, value in net.named_parameters()}

    def loss(state: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(func.functional_call(net, state, (x.unsqueeze(0),)), y.unsqueeze(0))

    report(name, lambda: func.vmap(func.grad(loss), (None, 0, 0))(parameters, inputs, labels))


def main() -> None:
    example_gradients("mlp_gradients", mlp([128, 128, 128, 10]), torch.randn(256, 128))
    first, second = (
        nn.Sequential(nn.Conv2d(ins, outs, 3), nn.ReLU(), nn.MaxPool2d(2)) for ins, outs in ((1, 8), (8, 16))
    )
    cnn = nn.Sequential(first, second, nn.Flatten(), nn.Linear(400, 10))
    example_gradients("cnn_gradients", cnn, torch.randn(256, 1, 28, 28))

    field, points = mlp([64, 64, 64]), torch.randn(1000, 64)
    report("jacobian", lambda: func.vmap(func.jacrev(field))(points))

    pinn, places = mlp([2, 32, 32, 32, 1]), torch.randn(1000, 2)
    hessian = func.hessian(lambda x: pinn(x).squeeze())
    report("laplacian", lambda: func.vmap(lambda x: hessian(x).diagonal().sum())(places))

    wide, x, v = mlp([256, 512, 512, 10]), torch.randn(256, 256), torch.randn(256, 256)
    report("forward", lambda: wide(x))
    report("jvp", lambda: func.jvp(wide, (x,), (v,)))


if __name__ == "__main__":
    main()
