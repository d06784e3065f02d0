import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tinygp
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from jaxsurr import gp
from jaxsurr.gp.linalg import compute_marginal_loss
from jaxsurr.gp.prior import assemble
from jaxsurr.runtime.compilation import CompiledFunction

SCALES = np.array([0.7, 1.6])
RNG = np.random.default_rng(0)
X, QUERIES = RNG.uniform(-1, 1, (12, 2)), RNG.uniform(-1, 1, (5, 2))
predict = CompiledFunction(gp.ConditionedGP.predict)


def wave(x):
    return np.sin(2 * x[:, 0]) + x[:, 0] * np.cos(x[:, 1])


def wave_gradient(x):
    return np.column_stack([2 * np.cos(2 * x[:, 0]) + np.cos(x[:, 1]), -x[:, 0] * np.sin(x[:, 1])])


def make_model(kernel="matern52", noise=0.05):
    log_noise = gp.make_hyperparameter(np.log(noise), 2)
    return gp.GPPrior(
        gp.ScaledInputs(gp.make_hyperparameter(np.log(SCALES), 1)),
        gp.ScaledOutputs(0.0, 1.0, log_noise, log_noise),
        gp.as_kernel(kernel),
        gp.make_hyperparameter(np.log(1.5), 1),
        gp.Trend((2,), gp.make_hyperparameter([0, 0], 1)),
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("squared_exponential", kernels.RBF(SCALES)),
        ("matern32", kernels.Matern(SCALES, nu=1.5)),
        ("matern52", kernels.Matern(SCALES, nu=2.5)),
        (tinygp.kernels.Matern52(), kernels.Matern(SCALES, nu=2.5)),
    ],
)
def test_padded_process_matches_scikit_learn(ours, theirs):
    process = gp.condition_gp(make_model(ours), gp.make_padded_data(X, wave(X), size=16))
    reference = GaussianProcessRegressor(
        1.5**2 * theirs + kernels.DotProduct(1.0), alpha=0.05**2, optimizer=None
    ).fit(X, wave(X))
    mean, std = reference.predict(QUERIES, return_std=True)
    prediction = predict(process, QUERIES)
    np.testing.assert_allclose(prediction.mean, mean, atol=1e-6)
    np.testing.assert_allclose(np.sqrt(prediction.variance), std, atol=1e-6)
    log_likelihood = -process.solution.loss - len(X) / 2 * np.log(2 * np.pi)
    assert log_likelihood == pytest.approx(reference.log_marginal_likelihood_value_, abs=1e-5)


def test_rational_quadratic_matches_scikit_learn():
    matrix = CompiledFunction(lambda kernel: kernel(X, QUERIES))(gp.as_kernel("rational_quadratic"))
    np.testing.assert_allclose(matrix, kernels.RationalQuadratic(1.0, np.exp(0.5))(X, QUERIES))


def test_closed_form_gradient_matches_finite_differences():
    model, data = make_model(), gp.make_padded_data(X, wave(X), wave_gradient(X), size=16)

    def loss(parameters):
        return compute_marginal_loss(assemble(gp.set_parameters(model, parameters), data))

    evaluate = jax.jit(jax.value_and_grad(loss))
    point, direction = np.random.default_rng(1).normal(0, 0.3, (2, len(gp.get_parameters(model))))
    change = evaluate(point + 1e-3 * direction)[0] - evaluate(point - 1e-3 * direction)[0]
    assert evaluate(point)[1] @ direction == pytest.approx(float(change) / 2e-3, rel=1e-4)


@pytest.mark.parametrize("kernel", ["matern32", "matern52"])
@pytest.mark.slow
def test_slopes_are_reproduced_at_the_training_points(kernel):
    data = gp.make_padded_data(X, wave(X), wave_gradient(X), size=16)
    process = gp.condition_gp(make_model(kernel, noise=1e-6), data)
    derivatives = jax.jit(jax.grad(lambda x, process: process.mean(x).sum()))(X, process)
    np.testing.assert_allclose(derivatives, wave_gradient(X), atol=1e-4)


def test_leave_one_out_hides_the_slopes_of_the_held_out_point():
    model, data = make_model(), gp.make_padded_data(X, wave(X), wave_gradient(X), size=16)
    mean, variance = gp.predict_leave_one_out(gp.condition_gp(model, data), data)
    rest = gp.make_padded_data(X[1:], wave(X[1:]), wave_gradient(X[1:]), size=16)
    prediction = predict(gp.condition_gp(model, rest), X[:5])
    assert mean[0] == pytest.approx(prediction.mean[0])
    assert variance[0] == pytest.approx(prediction.variance[0] + 0.05**2)


@pytest.mark.parametrize("objective", gp.OBJECTIVES)
@pytest.mark.slow
def test_fit_recovers_the_noise_and_skips_a_broken_start(objective):
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, (60, 2))
    model, data = make_model(noise=0.01), gp.make_padded_data(x, wave(x) + rng.normal(0, 0.1, 60))
    starts = np.outer([np.nan, 0], np.ones_like(gp.get_parameters(model)))
    optima, losses = gp.fit_hyperparameters(
        model, data, starts, np.array([60, 60]), objective=objective
    )
    assert losses[0] == np.inf
    noise = np.exp(gp.set_parameters(model, optima[1]).outputs.log_noise.value)
    assert noise == pytest.approx(0.1, rel=0.25)


def test_batch_is_what_refitting_after_each_pick_would_choose():
    model, candidates = make_model(), np.random.default_rng(3).uniform(-1.5, 1.5, (40, 2))

    @CompiledFunction
    def choose(process):
        return gp.select_batch(process, process.predict(candidates), jnp.sqrt, 0.05**2, 1, 4, 4)

    expected = [0]
    for _ in range(3):
        x = np.vstack([X, candidates[expected]])
        process = gp.condition_gp(model, gp.make_padded_data(x, wave(x), size=16))
        expected.append(predict(process, candidates).variance.argmax())
    assert (
        list(choose(gp.condition_gp(model, gp.make_padded_data(X, wave(X), size=16)))) == expected
    )


def test_capacities_are_few_and_large_enough():
    sizes = [gp.compute_padded_size(count) for count in range(1, 1025)]
    assert all(size >= count for count, size in enumerate(sizes, start=1))
    assert sorted(set(sizes)) == [64, 128, 256, 384, 512, 768, 1024]


def test_unknown_kernel_is_named():
    with pytest.raises(ValueError, match=r"kernel must be one of .* not 'rbf'"):
        gp.as_kernel("rbf")
