import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from offrl_torch.nuisances import crossfit, flexible, logging_policy, ridge
from offrl_torch.nuisances.crossfit import Folds
from offrl_torch.nuisances.models import Inputs, Model


def inputs_of(x, discrete=True):
    return Inputs(x.astype(np.float32), np.zeros((len(x), 0), np.float32), np.zeros(len(x), int), discrete)


def rows(count, width=6, seed=0):
    rng = np.random.default_rng(seed)
    return inputs_of(rng.normal(size=(count, width))), Folds.of(np.arange(count), seed), rng


@pytest.mark.parametrize(
    ("name", "count", "noise", "truth"),
    [
        ("constant", 300, 1, lambda x: 0 * x[:, 0]),
        ("linear", 300, 1, lambda x: x[:, 0] - x[:, 3]),
        ("splines", 1000, 0.5, lambda x: x[:, 0] * x[:, 1] + x[:, 2] ** 2),
        ("trees", 2000, 0.3, lambda x: 3.0 * (x[:, :3] > 0.3).all(1)),
        ("network", 6000, 0.05, lambda x: np.sin(x[:, :4].sum(1))),
    ],
)
def test_held_out_loss_chooses_the_class_of_the_truth(name, count, noise, truth):
    inputs, folds, rng = rows(count)
    means = truth(inputs.covariates)
    fit = crossfit.regress(inputs, 50 + means + noise * rng.normal(size=count), folds)
    assert fit.name == name
    assert np.mean((fit.predict(inputs, folds)[:, 0] - 50 - means) ** 2) < 0.05 + 0.1 * means.var()


def test_no_row_is_predicted_from_its_own_cluster():
    """Each cluster has its own level and a column that gives it away, which only a leak could use."""
    rng, clusters = np.random.default_rng(0), np.arange(60).repeat(20)
    inputs, targets, folds = inputs_of(np.eye(60)[clusters]), rng.normal(size=60)[clusters], Folds.of(clusters, 0)
    assert crossfit.regress(inputs, targets, folds).loss > 0.95
    assert crossfit.regress(inputs, targets, Folds.of(np.arange(1200), 0)).loss < 0.01


def test_ridge_solves_the_normal_equations_of_its_penalties():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(80), rng.normal(3, 1, (80, 20))])
    y = (2 * x[:, 1] + rng.normal(size=80))[:, None]
    theta, penalties = ridge.solve(x.T @ x, x.T @ y, (y**2).sum(0), 80, np.zeros(20, int))
    np.testing.assert_allclose(theta, np.linalg.solve(x.T @ x + np.diag(penalties), x.T @ y), atol=1e-8)
    assert penalties[0] == 0 and penalties[1] < np.median(penalties) / 10


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_trees_answer_as_scikit_learn_does(classes):
    inputs, _, rng = rows(900)
    labels = (inputs.covariates[:, :classes] ** 2 + rng.gumbel(size=(900, classes))).argmax(1)
    validation = np.arange(900) < 200
    model = flexible.boosted_classifier(inputs, np.eye(classes)[labels], validation)
    fit = flexible._boost(HistGradientBoostingClassifier, inputs, labels, validation, flexible.CLASSIFIER_RATE)
    theirs = list(fit.staged_predict_proba(inputs.columns))[np.argmax(fit.validation_score_) - 1]
    np.testing.assert_allclose(Model.restore(model.arrays("m/"), "m/").probs(inputs), theirs, atol=1e-6)


def test_propensities_are_near_the_true_ones_and_a_trial_has_overlap_everywhere():
    inputs, folds, rng = rows(3000, 30)
    for chances, name in (
        (expit(inputs.covariates[:, 4]).clip(0.05, 0.95), "linear"),
        (np.full(3000, 0.3), "constant"),
    ):
        fit = logging_policy.fit(inputs, np.eye(2)[1 * (rng.random(3000) < chances)], folds)
        assert fit.name == name and np.abs(fit.models[0].probs(inputs)[:, 1] - chances).mean() < 0.03
    assert not fit.models[0].outside(inputs, np.full((3000, 2), 0.5)).any()


def test_a_density_is_near_the_true_one_and_sees_a_broken_correlation():
    inputs, folds, rng = rows(4000)
    inputs, noise = inputs._replace(discrete=False), rng.normal(size=(4000, 2)) * [0.2, 0.02]
    means = 0.2 * inputs.covariates[:, :1] + np.zeros(2)
    fit = logging_policy.fit(inputs, means + noise @ [[1, 1], [0, 1]], folds)
    assert fit.loss == pytest.approx(np.log(2 * np.pi * np.e * 0.2 * 0.02), abs=0.05)  # the entropy
    model = logging_policy.restore(logging_policy.arrays(fit.models[0]))
    along, across = (model.outside(inputs, means + np.array(step)).mean() for step in ([0.2, 0.2], [0.2, -0.2]))
    assert along < 0.01 and across == 1
