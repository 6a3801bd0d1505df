"""offrl convert"""

from offrl_torch.cli import composing
from offrl_torch.cli import config as configs
from offrl_torch.data.minari_io import to_minari


def run(arguments: list[str]) -> None:
    config = composing.compose("convert", arguments)
    dataset_id = configs.required(config, "id", "the new dataset's Minari id, such as mine/clinic-v0")
    print(f"The dataset is in {to_minari(configs.dataset(config), dataset_id)}. Next:")
    print(f"  {configs.invocation('train', **{'dataset': 'minari', 'dataset.id': dataset_id})}")
