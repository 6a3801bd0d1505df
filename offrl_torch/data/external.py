"""Asking a policy that was not trained here: a rule, a function, a scikit-learn model, a module or an ONNX file."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from offrl_torch.data import cells, columns
from offrl_torch.data.exported import Exported
from offrl_torch.data.rules import Always, Rule, Typed
from offrl_torch.data.schema import Schema

PolicyFunction = Callable[[np.ndarray], Any]  # a batch of observations to action probabilities, or to actions
External = PolicyFunction | Always | Exported  # or any object with `predict`
ANSWER = "the policy's answer"


class Spaces(NamedTuple):
    """Of a dataset or an environment."""

    action_space: Box | Discrete
    codes: np.ndarray  # the discrete actions as a Dataset holds them; empty for a Box
    schema: Schema | None

    @property
    def labels(self) -> list[Any]:
        """The discrete actions as the user knows them."""
        return list((self.schema and self.schema.actions) or self.codes.tolist())


def require_policy(policy: Any) -> None:
    if not (callable(policy) or hasattr(policy, "predict") or isinstance(policy, Always | Exported)):
        raise ValueError(
            "a policy must be a Policy, a function of observations, a model with predict, or from offrl.always or "
            f"offrl.rule, not {type(policy).__name__}"
        )


def ask(policy: Any, rows: np.ndarray, spaces: Spaces, steps: int | np.ndarray = 0) -> np.ndarray:
    """Its checked answer at a Dataset's rows: (N, A) probabilities, or continuous actions.

    Those are clipped to the Box, as an environment would, unless they were written down in a rule.
    """
    require_policy(policy)
    answer, space = _answer(policy, rows.copy(), spaces, steps), spaces.action_space
    if isinstance(answer, tuple) and len(answer) == 2 and np.ndim(answer[0]):  # Stable-Baselines3 adds its state
        answer = answer[0]
    if isinstance(space, Discrete):
        return _probabilities(answer, len(rows), spaces, scores=isinstance(policy, torch.nn.Module))
    actions = columns.conform(ANSWER, _one_each(columns.numbers(ANSWER, _array(answer)), len(rows)), space)
    return actions if isinstance(policy, Always | Rule) else actions.clip(space.low, space.high)


def _answer(policy: Any, rows: np.ndarray, spaces: Spaces, steps: int | np.ndarray) -> Any:
    schema, owner = spaces.schema, getattr(policy, "__self__", policy)
    if isinstance(policy, Always):
        return _constant(policy.action, len(rows), spaces)
    if isinstance(policy, Exported):
        return policy.answer(rows, schema, steps)
    if isinstance(policy, Rule):
        return _by_rule(policy, as_logged(rows, schema))
    if hasattr(owner, "n_features_in_"):
        return _by_estimator(policy, owner, rows, schema)
    given = schema.nest(rows) if schema and schema.fields and not schema.records else rows
    if isinstance(policy, torch.nn.Module) and not hasattr(policy, "predict"):
        return _by_module(policy, given)
    return getattr(policy, "predict", policy)(given)


def as_logged(rows: np.ndarray, schema: Schema | None) -> Any:
    """A table's own columns: as its data frame had them, or as pandas would read its text."""
    if not schema or not (schema.fields or schema.records):
        return rows
    if not schema.records:
        return schema.nest(rows)
    import pandas as pd

    frame = pd.DataFrame(schema.nest(rows) if schema.fields else {}, range(len(rows)))
    for field in schema.fields:
        if (original := (schema.originals or {}).get(field.name)) is not None:
            values = frame[field.name].to_numpy()
            places = original.index.get_indexer(values)
            if (places < 0).any():  # a model's state takes the next logged value
                places = np.where(places < 0, original.index.searchsorted(values).clip(max=len(original) - 1), places)
            frame[field.name] = original.iloc[places].set_axis(frame.index)
        elif labels := [label for label in field.labels or () if label != ""]:
            frame[field.name] = frame[field.name].map(dict(zip(labels, cells.typed(labels), strict=True)))
    return frame


def _constant(action: Any, count: int, spaces: Spaces) -> Any:
    if isinstance(action, Typed) and (_joint(spaces) if len(spaces.codes) else True):
        action = action.split()
    if isinstance(space := spaces.action_space, Discrete):
        return {tuple(action) if isinstance(action, list | np.ndarray) else action: 1.0}
    try:
        return np.broadcast_to(np.asarray(action, float), (count, *space.shape))
    except ValueError:
        raise ValueError(
            f"the action {action!r} is not numbers of shape {space.shape}, as the logged ones are"
        ) from None


def _by_rule(policy: Rule, observations: Any) -> Any:
    try:
        return policy(observations)
    except KeyError as error:
        if not hasattr(observations, "keys"):
            raise
        known = ", ".join(map(str, observations.keys())) or "none"
        raise ValueError(f"the rule asks for {error}, and the observations are: {known}") from error


def _by_estimator(policy: Any, estimator: Any, rows: np.ndarray, schema: Schema | None) -> Any:
    """A scikit-learn model gets the columns that it was fitted on. Its probabilities are in the order of `classes_`."""
    given: Any = rows.reshape(len(rows), -1)
    table = as_logged(rows, schema) if schema and schema.records else None
    if (names := getattr(estimator, "feature_names_in_", None)) is not None:
        import pandas as pd

        if table is not None:
            assert schema is not None
            flat = {cells.folded(name): column for name, column in zip(schema.names, given.T, strict=False)}
            known = {name.replace("=", "_"): column for name, column in flat.items()} | flat
            known |= {cells.folded(name): table[name] for name in table}
            if lacking := [name for name in names if cells.folded(name) not in known]:
                raise ValueError(f"the model was fitted on {lacking[0]}, which is not among the observations")
            given = {name: known[cells.folded(name)] for name in names}
        given = pd.DataFrame(given, columns=names)
    elif table is not None and estimator.n_features_in_ == table.shape[1]:
        given = table.to_numpy()
    answer = estimator.predict(given) if policy is estimator else policy(given)
    by_class = getattr(policy, "__name__", "") == "predict_proba"
    return dict(zip(estimator.classes_.tolist(), answer.T, strict=True)) if by_class else answer


@torch.no_grad()
def _by_module(module: torch.nn.Module, observations: Any) -> Any:
    """In evaluation mode, so without dropout. Floats take the type and the device of its weights."""
    weight, modes = next(module.parameters(), torch.zeros(0)), {each: each.training for each in module.modules()}

    def tensors(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            return torch.as_tensor(part).to(weight.device, weight.dtype if part.dtype.kind == "f" else None)
        return {key: tensors(each) for key, each in part.items()} if isinstance(part, dict) else (*map(tensors, part),)

    try:
        return module.eval()(tensors(observations))
    except RuntimeError as error:
        raise ValueError(f"the module cannot take the observations: {error}") from error
    finally:
        for each, training in modes.items():
            each.training = training


def _probabilities(answer: Any, count: int, spaces: Spaces, scores: bool) -> np.ndarray:
    """From probabilities in order or by label, or from actions. Of a module's `scores`, the highest is taken."""
    choices = len(spaces.codes)
    if hasattr(answer, "columns") and list(answer.columns) != list(range(choices)) and not _joint(spaces):
        answer = dict(answer.items())
    if isinstance(answer, Mapping):
        table = np.zeros((count, choices))
        for place, part in zip(_places(np.fromiter(answer, object), spaces), answer.values(), strict=True):
            part = _array(part)
            table[:, place] += _one_each(columns.numbers(ANSWER, part), count) if part.ndim else part
    else:
        table = _one_each(_array(answer) if np.ndim(_array(answer)) else np.full(count, answer), count)
        if table.shape[1:] != (choices,) or table.dtype.kind not in "biuf" or _are_joint(table, spaces):
            if table.ndim > 1 and table.shape[1:] != (_joint(spaces) or 1,):
                raise ValueError(
                    f"the policy must give actions, or probabilities of shape (N, {choices}), not {table.shape}"
                )
            table = 1.0 * (_places(table if _joint(spaces) else table.ravel(), spaces)[:, None] == np.arange(choices))
    totals = columns.numbers(ANSWER, table).sum(1, dtype=float)
    if scores and ((table < 0).any() or (np.abs(totals - 1) > 1e-3).any()):
        logarithms = np.allclose(np.exp(table.clip(max=1)).sum(1), 1, atol=1e-4)
        return np.exp(table) if logarithms else 1.0 * (table.argmax(1)[:, None] == np.arange(choices))
    columns.refuse(ANSWER, table, table < 0, "is a negative probability")
    columns.refuse(ANSWER, totals, np.abs(totals - 1) > 1e-3, "is the sum of the probabilities, which must be 1")
    return table / totals[:, None]


def _places(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Where labels are not numbers, whole numbers are places among them, as in `data.actions`."""
    labels, first = spaces.labels, np.asarray(actions[:1].tolist())
    if first.dtype.kind in "iu" and first.ndim == 1 and not any(str(each).lstrip("-")[:1].isdigit() for each in labels):
        labels = spaces.codes.tolist()
    elif first.dtype.kind == "b" and labels == [0, 1]:
        labels = [False, True]
    return cells.places(ANSWER, actions, labels)


def _joint(spaces: Spaces) -> int:
    """How many parts an action has, if it is a combination of choices."""
    return len(first) if isinstance(first := spaces.labels[0], tuple) else 0


def _are_joint(table: np.ndarray, spaces: Spaces) -> bool:
    return table.shape[1:] == (_joint(spaces),) and table.dtype.kind in "iu"


def _array(answer: Any) -> np.ndarray:
    if isinstance(answer, torch.Tensor):
        return answer.detach().cpu().to(torch.float64 if answer.is_floating_point() else None).numpy()
    return np.asarray(answer)


def _one_each(answer: np.ndarray, count: int) -> np.ndarray:
    if len(answer) != count:
        raise ValueError(f"the policy gave {len(answer)} rows for {count} observations")
    return answer
