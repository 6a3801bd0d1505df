"""Rebuilding a dataset's environment without running anything that the dataset names."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class EnvRecipe:
    id: str
    max_episode_steps: int | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()

    def make(self) -> gym.Env[Any, Any]:
        """Makes the environment by its registered id. Given `module:name`, Gymnasium would import the module."""
        if self.id not in gym.registry:
            raise ValueError(f"the environment {self.id!r} is not registered with Gymnasium")
        if self.wrappers:
            raise ValueError(
                f"{self.id} was logged inside wrappers ({', '.join(self.wrappers)}), which are not rebuilt"
            )
        kwargs = {name: value for name, value in self.kwargs.items() if name != "render_mode"}
        try:
            return gym.make(self.id, max_episode_steps=self.max_episode_steps, **kwargs)
        except (gym.error.Error, ImportError, OSError, TypeError) as error:
            raise ValueError(f"the environment {self.id} cannot be made: {error}") from error
