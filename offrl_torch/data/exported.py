"""A policy in an ONNX file."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from offrl_torch.data.codec import Codec
from offrl_torch.data.provenance import Provenance
from offrl_torch.data.schema import Schema

RECORD = "offrl_record"  # the key in the file's metadata for what `evaluate` needs to know of its training
TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(uint8)": np.uint8,
}


def record(codec: Codec, gamma: float | None, horizon: int | None, provenance: Provenance | None) -> str:
    episodes = provenance and base64.b64encode(safetensors.numpy.save(provenance.arrays())).decode()
    return json.dumps(
        {"format": 1, "codec": codec.describe(), "gamma": gamma, "horizon": horizon, "episodes": episodes}
    )


class Exported:
    """One of our own exports knows its columns, labels and training. Any other gets flat rows."""

    codec: Codec | None = None
    provenance: Provenance | None = None
    gamma: float | None = None
    horizon: int | None = None

    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise ValueError(f'{path} needs onnxruntime: pip install "offrl-torch[onnx]"') from error
        try:
            self.session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower class
            raise ValueError(f"cannot open {path} as an ONNX model: {error}") from error
        metadata, self.path = self.session.get_modelmeta().custom_metadata_map, path
        self.about: dict[str, Any] = json.loads(metadata.get("offrl", "{}"))
        if stored := json.loads(metadata.get(RECORD, "{}")):
            if stored["format"] > 1:
                raise ValueError(f"{path} was exported by a newer release: upgrade offrl_torch")
            self.codec, self.gamma, self.horizon = (
                Codec.from_description(stored["codec"]),
                stored["gamma"],
                stored["horizon"],
            )
            if stored["episodes"]:
                self.provenance = Provenance.restore(safetensors.numpy.load(base64.b64decode(stored["episodes"])))

    def answer(self, rows: np.ndarray, schema: Schema | None, steps: int | np.ndarray) -> Any:
        first, *others = self.session.get_inputs()
        if self.about.get("columns") and schema and schema.fields:
            rows = self._schema().codes(schema.nest(rows))[0]
        given = {first.name: rows.reshape(len(rows), *(first.shape[1:] if len(first.shape) != 2 else [-1]))}
        for each in others if self.about else ():
            noise = np.random.default_rng(0).normal(size=(len(rows), *each.shape[1:]))
            given[each.name] = noise if each.name == "noise" else np.broadcast_to(steps, len(rows))
        try:
            feed: dict[str, np.ndarray] = {
                each.name: given[each.name].astype(TYPES[each.type]) for each in (first, *others)
            }
            if self.about.get("actions"):
                feed |= {"noise": 0 * feed["noise"]} if "noise" in feed else {}
                labels = (tuple(label) if isinstance(label, list) else label for label in self.about["actions"])
                return dict(zip(labels, self.session.run(["probabilities"], feed)[0].T, strict=True))
            return self.session.run(None, feed)[0]
        except Exception as error:
            raise ValueError(f"{self.path} cannot take the observations: {error}") from error

    def _schema(self) -> Schema:
        if not self.codec or not self.codec.schema:
            raise ValueError(f"{self.path} does not record how its columns were read: export the policy again")
        return self.codec.schema
