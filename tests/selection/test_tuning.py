import json

import numpy as np
import pytest
from tasks import GAMMA, SMALL, STATES, detour, detour_progress, log_mdp, one_step, same_weights

import offrl_torch as offrl
from offrl_torch.engine.run_folder import RunFolder
from offrl_torch.envs import random_mdp
from offrl_torch.selection.stopping import best_checkpoint

MDP, UNIFORM = random_mdp(seed=3), np.full((6, 3), 1 / 3)
DATA = log_mdp(MDP, UNIFORM, 1500)
FEW = ["bc", "fqi", {"algo": "pevi", "beta": 1}]


def test_it_picks_the_best_of_its_grid_and_its_interval_holds_the_truth():
    tuning = offrl.tune(DATA, gamma=GAMMA, steps=60)
    truth = {name: MDP.value(policy.probs(STATES), GAMMA) for name, policy in tuning.policies.items()}
    assert {"bc", "pspi-beta=0.1", "pevi", "bilevel"} < set(truth)
    assert truth[tuning.best] >= max(truth.values()) - 0.05 * np.ptp([*truth.values()])
    assert tuning.estimate.lower < truth[tuning.best] < tuning.estimate.upper
    assert (tuning.verdict, tuning.estimate.episodes, tuning.failed) == ("better", 300, {})


def test_where_no_action_matters_the_winner_is_not_called_better_beyond_the_level():
    claims = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        data = one_step(rng.integers(2, size=600), rng.normal(size=600), rng.integers(8, size=600))
        tuning = offrl.tune(data, [*FEW, "fpi", {"algo": "pevi", "beta": 0.1}], level=0.8)
        claims += tuning.verdict == "better"
        assert tuning.estimate.level == pytest.approx(1 - 0.2 / 5)
    assert claims <= 0.1 * 25


def test_the_report_says_when_nothing_is_shown_to_be_better(tmp_path):
    tuning = offrl.tune(one_step(np.arange(200) % 2, np.ones(200)), FEW)
    assert tuning.verdict == "cannot tell"
    assert "No candidate is shown to beat" in offrl.write_report(tuning, tmp_path / "page.html").read_text("utf-8")


def test_a_chosen_policy_keeps_its_wider_interval_on_those_episodes_but_not_on_new_ones(tmp_path):
    tuning = offrl.tune(DATA, FEW, gamma=GAMMA, out=tmp_path)
    policy = offrl.load_policy(tmp_path)
    assert offrl.tune(DATA, ["fqi"], gamma=GAMMA, out=tmp_path).estimate.level == tuning.estimate.level
    assert offrl.load_policy(tmp_path / "candidates/bc").provenance.choices == 3
    again = offrl.evaluate(policy, DATA, gamma=GAMMA)
    assert (again.level, again.lower) == pytest.approx((1 - 0.05 / 3, tuning.estimate.lower))
    assert offrl.evaluate(policy, log_mdp(MDP, UNIFORM, 200, seed=9), gamma=GAMMA, independent=True).level == 0.95


def test_a_failure_loses_no_other_candidate_and_a_rerun_trains_only_what_is_missing(tmp_path):
    built = []

    class Fragile(offrl.FQI):
        def train(self, *given):
            built.append(self.settings.steps)
            if len(built) == 1:
                raise MemoryError
            super().train(*given)

    candidates = [{"algo": Fragile, "steps": 50}, {"algo": Fragile, "steps": 60}]
    first = offrl.tune(DATA, candidates, gamma=GAMMA, out=tmp_path)
    assert (first.order, first.failed) == (["fragile-steps=60"], {"fragile-steps=50": "MemoryError"})
    assert not offrl.tune(DATA, candidates, gamma=GAMMA, out=tmp_path).failed
    assert built == [50, 60, 50]
    for data, gamma, cause in ((DATA, 0.5, "another gamma"), (log_mdp(MDP, UNIFORM, 99), GAMMA, "another dataset")):
        with pytest.raises(ValueError, match=cause):
            offrl.tune(data, candidates, gamma=gamma, out=tmp_path)


def test_networks_on_workers_give_what_one_process_does_and_checkpoints_count_as_candidates():
    data = detour(discrete=True, episodes=500)
    settings = {"steps": 200, "checkpoints": 2, "method": "wis", **SMALL}
    alone, apart = (offrl.tune(data, ["bc", "fqi"], workers=count, **settings) for count in (1, 2))
    assert all(same_weights(alone.policies[name].net, apart.policies[name].net) for name in ("bc", "fqi"))
    assert (alone.best, *detour_progress(alone.policy)) == ("fqi", 1, 1)
    assert alone.estimate.level == pytest.approx(1 - 0.05 / 4)


def test_the_best_checkpoint_is_kept_and_patience_stops_the_run_even_across_a_crash(tmp_path):
    data, seen, scores = detour(discrete=True, episodes=100), [], [1.0, 3.0, None, 2.0, 3.0, 9.0]

    def score(policy):
        seen.append(policy)
        return scores.pop(0) + 0

    with pytest.raises(TypeError):
        best_checkpoint(offrl.FQI(data, steps=100, **SMALL), score, 10, 2, tmp_path)
    policy = best_checkpoint(offrl.FQI(data, steps=100, **SMALL), score, 10, 2, tmp_path)
    assert same_weights(policy.net, seen[1].net)
    assert (scores, policy.provenance.choices) == ([9.0], 10)
    assert json.loads((tmp_path / "judged/step-0000000040.json").read_text()) == {"step": 40, "score": 3}
    assert RunFolder(tmp_path).checkpoints()[-1].name < "step-0000000050"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"candidates": []}, "not empty"),
        ({"candidates": ["fqe"]}, "unknown learner 'fqe': choose from atac"),
        ({"candidates": ["bc", "bc"]}, "listed twice"),
        ({"candidates": [{"beta": 1}]}, "names no algo"),
        ({"candidates": [{"algo": "pspi", "betta": 1}]}, "did you mean 'beta'"),
        ({"candidates": [{"algo": "pspi", "gamma": 0.5}]}, "same for every candidate"),
        ({"candidates": [{"algo": "pevi", "regularisation": 1}]}, "every candidate failed.*needs an actor"),
        ({"holdout": 0}, "held-out episodes"),
        ({"patience": 2}, "less than checkpoints"),
        ({"method": "magic"}, "unknown method"),
        ({"estimator": {"independent": True}}, "trained on"),
        ({"estimator": {"gamma": 0.5}}, "give it to tune itself"),
        ({"gama": 0.5}, "did you mean 'gamma'"),
        ({"workers": 0}, "workers=0"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        offrl.tune(DATA, **settings)
