"""The steps of transforms.cpp in JAX, jitted."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from medians import report

Layers = list[tuple[Array, Array]]
KEY = jax.random.key(1)


def normal(*sizes: int) -> Array:
    return jax.random.normal(KEY, sizes)


def layer(*sizes: int) -> tuple[Array, Array]:
    return normal(*sizes) / math.sqrt(math.prod(sizes[1:])), normal(sizes[0]) / 10


def dense_layers(widths: Sequence[int]) -> Layers:
    return [layer(outs, ins) for ins, outs in zip(widths, widths[1:])]


def mlp(layers: Layers, x: Array) -> Array:
    for depth, (weight, bias) in enumerate(layers):
        x = (jnp.tanh(x) if depth else x) @ weight.T + bias
    return x


def cnn(layers: Layers, image: Array) -> Array:
    x = image[None]
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(jax.lax.conv(x, weight, (1, 1), "VALID") + bias[:, None, None])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return mlp(layers[-1:], x.ravel())


def report_jitted(name: str, function: Callable[..., Any], *arguments: Any) -> None:
    jitted = jax.jit(function)
    report(name, lambda: jax.block_until_ready(jitted(*arguments)))


def example_gradients(name: str, net: Callable[[Layers, Array], Array], layers: Layers, inputs: Array) -> None:
    gradient = jax.grad(lambda state, x, y: -jax.nn.log_softmax(net(state, x))[y])
    report_jitted(
        name, jax.vmap(gradient, (None, 0, 0)), layers, inputs, jax.random.randint(KEY, (len(inputs),), 0, 10)
    )


def laplacian(layers: Layers, x: Array) -> Array:
    return jnp.trace(jax.hessian(lambda y: mlp(layers, y)[0])(x))


def main() -> None:
    example_gradients("mlp_gradients", mlp, dense_layers([128, 128, 128, 10]), normal(256, 128))
    example_gradients(
        "cnn_gradients", cnn, [layer(8, 1, 3, 3), layer(16, 8, 3, 3), layer(10, 400)], normal(256, 1, 28, 28)
    )
    report_jitted("jacobian", jax.vmap(jax.jacrev(mlp, 1), (None, 0)), dense_layers([64, 64, 64]), normal(1000, 64))
    report_jitted("laplacian", jax.vmap(laplacian, (None, 0)), dense_layers([2, 32, 32, 32, 1]), normal(1000, 2))
    wide, x = dense_layers([256, 512, 512, 10]), normal(256, 256)
    report_jitted("forward", mlp, wide, x)
    report_jitted("jvp", lambda state, y, v: jax.jvp(lambda z: mlp(state, z), (y,), (v,)), wide, x, x + 1)


if __name__ == "__main__":
    main()
