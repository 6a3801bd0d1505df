"""offrl collect"""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from offrl_torch.cli import composing
from offrl_torch.cli import config as configs
from offrl_torch.data.collection import collect
from offrl_torch.engine import Checked, load_policy
from offrl_torch.report import results, terminal


class Options(Checked):
    steps: PositiveInt | None
    noise: NonNegativeFloat | None
    seed: NonNegativeInt | None


def run(arguments: list[str]) -> None:
    config = composing.compose("collect", arguments)
    options = Options.among(config)
    env = configs.required(config, "env", "a Gymnasium id, such as CartPole-v1")
    dataset_id = configs.required(config, "id", "the new dataset's Minari id, such as mine/cartpole-v0")
    policy = load_policy(config["policy"]) if config["policy"] else None
    data = collect(env, policy, dataset_id=dataset_id, **options.model_dump(exclude_none=True))
    terminal.show({"logged": results.logged(data)})
    print(f"Next:\n  {configs.invocation('train', **{'dataset': 'minari', 'dataset.id': dataset_id})}")
