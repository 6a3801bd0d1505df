"""A policy as one ONNX or torch.export file, with its scaling inside."""

import io
import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from offrl_torch import storage
from offrl_torch.data.codec import FARTHEST
from offrl_torch.data.exported import RECORD, record
from offrl_torch.nets import Policy
from offrl_torch.nets.linear import LinearPolicy


class Deployed(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.net, codec = policy, policy.net, policy.codec
        self.mean, self.std, self.low, self.high = map(torch.tensor, (codec.mean, codec.std, codec.low, codec.high))
        self.labels = torch.tensor(codec.named_labels if codec.named_labels.dtype.kind in "if" else codec.labels)
        self.inputs = ["observations", *["step"] * bool(policy.horizon), *["noise"] * (policy.output != "greedy")]

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        policy, codec, inputs = self.policy, self.policy.codec, dict(zip(self.inputs, given, strict=True))
        rows = inputs["observations"]
        rows = codec.schema.expand(rows) if codec.schema and codec.schema.fields else rows
        rows, steps = rows.reshape(rows.shape[0], -1).double(), None
        if policy.horizon:
            steps = inputs["step"].clamp(max=policy.horizon - 1)
            rows = torch.cat([rows, steps[:, None].double()], 1) if codec.horizon else rows
        encoded = ((rows - self.mean) / self.std).clamp(-FARTHEST, FARTHEST).float()
        answers = policy.encoded_answers(encoded, steps)[0]
        if codec.discrete:
            if "noise" not in inputs:
                return self.labels[answers.argmax(1)], answers
            edges = answers.cumsum(1)
            return self.labels[(edges <= inputs["noise"][:, None] * edges[:, -1:]).sum(1)], answers
        if "noise" in inputs:
            mean, std = answers.chunk(2, 1)
            answers = mean + std * inputs["noise"]
        scaled = answers.clamp(-1, 1)
        actions = (self.low + self.high) / 2 + scaled * (self.high - self.low) / 2
        return (actions.float().reshape(-1, *codec.action_space.shape or ()),)

    def example(self) -> tuple[Tensor, ...]:
        codec, fields = self.policy.codec, self.policy.codec.schema.fields if self.policy.codec.schema else ()
        if fields:
            observations = torch.zeros(2, sum(field.size for field in fields))
            observations += float(codec.mean[0]) if codec.states else 0
        elif codec.states:
            observations = torch.tensor(codec.every_state()[[0, 0]])
        else:
            observations = torch.zeros(
                2, *codec.observation_space.shape or (), dtype=torch.uint8 if codec.image else torch.float32
            )
        noise = torch.zeros(2) if codec.discrete else torch.zeros(2, codec.action_size)
        every = {"observations": observations, "step": torch.zeros(2, dtype=torch.int64), "noise": noise}
        return tuple(every[name] for name in self.inputs)


def export(policy: Policy, path: str | os.PathLike[str]) -> Path:
    """Writes ONNX for a name that ends in .onnx, and a torch.export program for .pt2. It never overwrites."""
    path = Path(path).expanduser()
    if not isinstance(policy, Policy):
        raise ValueError(f"only a trained Policy can be exported, not {type(policy).__name__}")
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"{path} must end in .onnx or .pt2")
    if path.exists():
        raise ValueError(f"{path} exists and is never overwritten: choose another name")
    if isinstance(policy, LinearPolicy) or policy.members > 1:
        raise ValueError("a mixture, or a linear policy on a Box, cannot be exported: use output=greedy and net=mlp")
    module, batch = Deployed(policy).eval(), torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in module.inputs),)
    program, about = torch.export.export(module, module.example(), dynamic_shapes=shapes), json.dumps(_about(policy))
    storage.write_atomically(path, _onnx(program, module, about) if path.suffix == ".onnx" else _pt2(program, about))
    return path


def _about(policy: Policy) -> dict[str, object]:
    fields = policy.codec.schema.fields if policy.codec.schema else ()
    return {
        "columns": [{"name": field.name, "size": field.size, "labels": field.labels} for field in fields],
        "action_is_a_place": policy.codec.named_labels.dtype.kind not in "if",
        "actions": np.asarray(policy.codec.named_labels).tolist(),
    }


def _pt2(program: torch.export.ExportedProgram, about: str) -> bytes:
    torch.export.save(program, buffer := io.BytesIO(), extra_files={"offrl.json": about})
    return buffer.getvalue()


def _onnx(program: torch.export.ExportedProgram, module: Deployed, about: str) -> bytes:
    names = {
        "input_names": module.inputs,
        "output_names": ["action", "probabilities"][: 1 + module.policy.codec.discrete],
    }
    logger = logging.getLogger("torch.onnx")  # it lists the optional packages that it lacks
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            exported = torch.onnx.export(program, verbose=False, **names)  # type: ignore[arg-type]
    except ImportError as error:
        raise ValueError(f'ONNX needs more packages ({error}): pip install "offrl-torch[onnx]"') from error
    finally:
        logger.setLevel(level)
    assert exported is not None
    policy = module.policy
    exported.model.metadata_props["offrl"] = about
    exported.model.metadata_props[RECORD] = record(policy.codec, policy.gamma, policy.horizon, policy.provenance)
    for node in exported.model.graph:  # their stack traces hold this machine's paths
        node.metadata_props.clear()
    return bytes(exported.model_proto.SerializeToString())
