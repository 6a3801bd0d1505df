"""A peer's doubly robust estimates on one-step logs, as JSON: peer_one_step.py econml|obp ARRAYS.npz.

EconML chooses its own nuisance models, and takes no logged propensities. Open Bandit Pipeline is given them where they
were logged, and otherwise cross-fitted logistic ones; its reward model is tried with three learners.
"""

import json
import sys
import warnings

import numpy as np
from sklearn import ensemble, linear_model, model_selection

warnings.simplefilter("ignore")
log = dict(np.load(sys.argv[2]))
x, actions, rewards, probs = (log[name] for name in ("observations", "actions", "rewards", "probs"))
centre, spread = rewards.mean(), rewards.std()
rewards, found = (rewards - centre) / spread, {}

if sys.argv[1] == "econml":
    from econml.dr import DRLearner

    scores = DRLearner(random_state=0).fit(rewards, actions, X=x, cache_values=True)._cached_values.nuisances[0]
    found["EconML DRLearner"] = (scores * probs).sum(1).mean()
else:
    from obp.ope import DoublyRobust, RegressionModel

    chances = log.get("propensities")
    if chances is None:
        logistic = linear_model.LogisticRegressionCV(cv=3, scoring="neg_log_loss")
        chances = model_selection.cross_val_predict(logistic, x, actions, cv=3, method="predict_proba")
        chances = chances[np.arange(len(x)), actions]
    for name, learner in {
        "ridge": linear_model.RidgeCV(np.geomspace(0.1, 1e4, 11)),
        "forest": ensemble.RandomForestRegressor(50, min_samples_leaf=10, max_features=0.3, random_state=0),
        "boosting": ensemble.HistGradientBoostingRegressor(max_depth=4, random_state=0),
    }.items():
        means = RegressionModel(learner, probs.shape[1]).fit_predict(x, actions, rewards, n_folds=3, random_state=0)
        given = {"action_dist": probs[..., None], "estimated_rewards_by_reg_model": means, "pscore": chances}
        found[f"OBP {name}"] = DoublyRobust().estimate_policy_value(reward=rewards, action=actions, **given)
print(json.dumps({name: float(centre + spread * value) for name, value in found.items()}))
