"""TD3+BC in JAX, with jit and scan over 100 updates a call."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from race import ACTIONS, BATCH, HIDDEN, OBSERVATIONS, Turns, arguments

Layers = list[tuple[Array, Array]]
PAIRS = 50
adam = optax.adam(3e-4)


def init(key: Array, *sizes: int) -> Layers:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(k, (i, o)) / i**0.5, jnp.zeros(o)) for k, (i, o) in zip(keys, pairwise(sizes), strict=True)
    ]


def mlp(layers: Layers, x: Array) -> Array:
    for w, b in layers[:-1]:
        x = jax.nn.relu(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


def act(actor: Layers, s: Array) -> Array:
    return jnp.tanh(mlp(actor, s))


def q(critic: Layers, s: Array, a: Array) -> Array:
    return mlp(critic, jnp.concatenate([s, a], -1))[:, 0]


def descend(loss: Callable[[Any], Array], params: Any, moments: Any) -> tuple[Any, Any]:
    updates, moments = adam.update(jax.grad(loss)(params), moments)
    return optax.apply_updates(params, updates), moments


@jax.jit
def train(state: Any, data: list[Array], key: Array) -> Any:
    def critic_step(critics: Any, moments: Any, targets: Any, key: Array) -> tuple[Any, ...]:
        pick, jitter = jax.random.split(key)
        rows = jax.random.randint(pick, (BATCH,), 0, len(data[0]))
        s, a, r, s2 = (column[rows] for column in data)
        noise = (0.2 * jax.random.normal(jitter, a.shape)).clip(-0.5, 0.5)
        a2 = (act(targets[0], s2) + noise).clip(-1, 1)
        y = r + 0.99 * jnp.minimum(*(q(c, s2, a2) for c in targets[1]))
        critics, moments = descend(lambda cs: sum(((q(c, s, a) - y) ** 2).mean() for c in cs), critics, moments)
        return critics, moments, s, a

    def two_updates(state: Any, key: Array) -> tuple[Any, None]:
        actor, critics, targets, actor_moments, critic_moments = state
        for k in jax.random.split(key):
            critics, critic_moments, s, a = critic_step(critics, critic_moments, targets, k)

        def actor_loss(actor: Layers) -> Array:
            chosen = act(actor, s)
            value = q(critics[0], s, chosen)
            return -2.5 * value.mean() / jax.lax.stop_gradient(abs(value).mean()) + ((chosen - a) ** 2).mean()

        actor, actor_moments = descend(actor_loss, actor, actor_moments)
        targets = optax.incremental_update((actor, critics), targets, 0.005)
        return (actor, critics, targets, actor_moments, critic_moments), None

    return jax.lax.scan(two_updates, state, jax.random.split(key, PAIRS))[0]


if __name__ == "__main__":
    log, keys = arguments()[1], jax.random.split(jax.random.key(0), 4)
    data = [jnp.asarray(log[name]) for name in ("observations", "actions", "rewards", "next_observations")]
    actor = init(keys[0], OBSERVATIONS, HIDDEN, HIDDEN, ACTIONS)
    critics = [init(key, OBSERVATIONS + ACTIONS, HIDDEN, HIDDEN, 1) for key in keys[1:3]]
    state, key, turns = (actor, critics, (actor, critics), adam.init(actor), adam.init(critics)), keys[3], Turns(2)
    while True:
        key, now = jax.random.split(key)
        state = jax.block_until_ready(train(state, data, now))
        turns.tick(2 * PAIRS)
