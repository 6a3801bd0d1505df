"""The fewest matrix-multiply operations that each stage of a learner needs, counted from its equations.

A pass that could be shared or cached counts once or not at all, whatever the code does.
"""

from typing import Any, NamedTuple

from torch.utils.flop_counter import FlopCounterMode
from workers.race import BATCH

from offrl_torch.policies.rollout_mirror import MINIBATCHES, ROLLOUT


class Passes(NamedTuple):
    """The operations of one batch through one member of a network."""

    forward: float = 0
    trained: float = 0  # with the weights' gradients. Nothing needs the input's


def passes(trainer: Any, name: str) -> Passes:
    state = trainer.run.state.tensors()
    layers = [2.0 * BATCH * weight[0].numel() for key, weight in state.items() if key.startswith(f"{name}.weight")]
    return Passes(sum(layers), 3 * sum(layers) - layers[0]) if layers else Passes()


def fewest(algo: str, trainer: Any) -> dict[str, float]:
    """By the name of the stage, for a fitted trainer. Raises if the code does less than is counted."""
    needed = _count(algo, trainer)
    for stage in trainer.run.prepared:
        with FlopCounterMode(display=False) as counter:
            stage(trainer.problem.packed.sample(BATCH))
        assert needed[stage.__name__] <= counter.get_total_flops(), (algo, stage.__name__)
    return needed


def _count(algo: str, trainer: Any) -> dict[str, float]:
    discrete, continuous = trainer.problem.discrete, not trainer.problem.discrete
    q, v, auxiliary, model, pi = (
        passes(trainer, name) for name in ("critic", "value", "auxiliary", "dynamics", "actor")
    )
    ascent = pi.trained + (1 + continuous) * q.forward  # an actor's step through the critic
    regression = q.trained + q.forward  # on a target network
    match algo:
        case "bc":
            return {"update": pi.trained}
        case "td3bc" | "rebrac":
            critics = pi.forward + 2 * regression
            return {"update_critic": critics, "update": critics + ascent + (algo == "rebrac") * q.forward}
        case "iql":
            return {"update": 2 * regression + v.trained + v.forward + pi.trained}
        case "cql":
            proposals = 2 * 3 * trainer.settings.samples * q.trained
            return {
                "update_discrete": regression + q.forward,
                "update": 2 * regression + proposals + pi.forward + ascent + q.forward,
            }
        case "fqi" | "fpi" | "brm":
            extra = {"fqi": 0, "fpi": discrete * q.forward, "brm": q.trained + auxiliary.trained}[algo]
            update = regression + pi.forward + extra
            return {"update": update, "update_both": update + ascent}
        case "pevi":
            size = trainer.settings.hidden[-1] + 1
            root, actions = BATCH * size * size, trainer.problem.codec.action_size  # a triangular one
            width = q.forward - 2 * BATCH * size * trainer.run.result.critic.net.shape.outputs + root
            update = regression + pi.forward + 2 * width
            update += (actions - 1) * root if discrete else q.trained + pi.forward
            return {
                "clone": pi.trained,
                "update": update,
                "update_both": update + pi.trained - pi.forward + (actions - 1) * root,
                "update_near_best": update + ascent + q.forward + 3 * width,
            }
        case "pspi" | "atac" | "mis" | "bilevel":
            pessimism = continuous * q.trained if algo in ("pspi", "atac") else q.trained / 4  # at 64 start states
            update = (1 + (algo == "atac")) * (regression + q.trained + pessimism) + auxiliary.trained
            return {"clone": pi.trained, "update": update, "improve": ascent}
        case "prorl":
            return {"update": 2.25 * v.trained + v.forward + passes(trainer, "advantage").trained + pi.trained}
        case "model":
            members, minibatch = trainer.settings.members, ROLLOUT // MINIBATCHES
            return {
                "fit_clone": pi.trained,
                "update": members * model.trained,
                "roll_out": members * model.forward + 2 * pi.forward + (2 + members) * q.forward,
                "fit_critic": minibatch * q.trained,
                "improve": minibatch * (q.trained + pi.trained),
            }
    raise ValueError(f"{algo} has no count of its operations")
