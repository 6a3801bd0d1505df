"""Training that keeps its best checkpoint, and stops early, by offline estimates on the episodes held out."""

import json
from collections.abc import Callable
from pathlib import Path

from offrl_torch import storage
from offrl_torch.base import Learner
from offrl_torch.engine import Hooks, devices, load_policy
from offrl_torch.engine.divergence import DivergedError
from offrl_torch.nets import Policy


class _Stop(Exception):
    pass


def best_checkpoint(
    trainer: Learner, score: Callable[[Policy], float], points: int, patience: int | None, out: Path | None
) -> Policy:
    """Scores the policy at `points` even intervals, and stops after `patience` of them without a new best.

    A run that diverges late keeps its best policy from before. With `out` the run resumes, and the policies and their
    scores are kept in its folder `judged`.
    """
    if points == 1 or trainer.closed_form:
        return trainer.fit(out=out, resume=out is not None, progress=False)
    policies: dict[int, Policy] = {}
    scores: dict[int, float] = {}
    for path in sorted(out.glob("judged/step-*.json")) if out else ():
        step, scores[step] = (facts := json.loads(path.read_bytes()))["step"], facts["score"]
        policies[step] = load_policy(
            path.with_suffix(".safetensors"), encoder=trainer.encoder.module if trainer.encoder else None
        )

    def updated(done: int) -> None:
        if done * points // trainer.run.steps > (done - 1) * points // trainer.run.steps and done not in scores:
            with devices.own_randomness(trainer.device):
                policies[done] = trainer.output()
                scores[done] = score(policies[done])
            if out:
                policies[done].save(path := out / f"judged/step-{done:010d}.safetensors")
                storage.write_atomically(
                    path.with_suffix(".json"), json.dumps({"step": done, "score": scores[done]}).encode()
                )
        if patience and done in scores and sum(step > _best(scores) for step in scores) >= patience:
            raise _Stop

    try:
        trainer.fit(out=out, resume=out is not None, progress=False, hooks=Hooks(updated=updated))
    except _Stop, DivergedError:
        if not scores:
            raise
    return chosen_among(policies[_best(scores)], points)


def chosen_among(policy: Policy, count: int) -> Policy:
    """Records that the policy was picked on the episodes held out, so that its intervals there allow for that."""
    assert policy.provenance
    policy.provenance = policy.provenance._replace(choices=count)
    return policy


def _best(scores: dict[int, float]) -> int:
    """The earliest of equals."""
    return max(sorted(scores), key=lambda step: scores[step])
