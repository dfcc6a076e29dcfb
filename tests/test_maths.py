"""The formulas, against sources that share no code with them."""

import numpy as np
import pytest
import torch
from helpers import bars, trainer_for
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize
from torch import distributions as dist
from torch import nn

from evae.analysis import metrics, sample_quality
from evae.inference.coupling import predicted_distance
from evae.methods.baselines.saas import onto_simplex
from evae.nets.autoencoders import ConvDecoder
from evae.nets.coupling import Coupling
from evae.nets.layers import CONV, CONV_TRANSPOSE
from evae.nets.likelihoods import Bernoulli, DiagonalGaussian, LowRankGaussian
from evae.nets.moments import ClassMoments, Clusters
from evae.nets.posteriors import DiagonalPosterior, FullRankPosterior
from evae.nets.vae import VAE
from evae.training import optimisers
from evae.training.stages import ParameterGroup

close = torch.testing.assert_close


@given(st.sampled_from([DiagonalPosterior, FullRankPosterior]), st.integers(1, 8), st.integers(0, 1000))
def test_posteriors_agree_with_torch(kind, k, seed):
    torch.manual_seed(seed)
    head = kind(6, k).double()
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=0.2)
    q = head(torch.randn(4, 6).double())
    root = torch.diag_embed(q.log_sigma.exp()) + (0 if q.lower is None else q.lower)
    assert bool(root.tril(-1).any()) == (kind is FullRankPosterior and k > 1)
    reference = dist.MultivariateNormal(q.mean, scale_tril=root)
    close(
        q.kl(),
        dist.kl_divergence(reference, dist.MultivariateNormal(torch.zeros(k), torch.eye(k))),
        atol=1e-4,
        rtol=1e-4,
    )
    noise = q.noise(3)
    close(q.log_prob_of(noise), reference.log_prob(q.transform(noise)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("sigmoid", [True, False])
def test_likelihoods_agree_with_torch(sigmoid):
    torch.manual_seed(0)
    output, x = torch.randn(2, 5, 20), torch.rand(5, 20)
    close(Bernoulli()(output, x.round())[1], dist.Bernoulli(logits=output).log_prob(x.round()).sum(-1))
    mean, log_prob = DiagonalGaussian(0.3, sigmoid=sigmoid)(output, x)
    close(mean, output.sigmoid() if sigmoid else output / 4 + 0.5)
    close(log_prob, dist.Normal(mean, 0.3).log_prob(x).sum(-1))
    low_rank = LowRankGaussian(0.3, 20, sigmoid=sigmoid)
    nn.init.normal_(low_rank.factor)
    reference = dist.LowRankMultivariateNormal(mean, 0.3 * low_rank.factor, torch.full((20,), 0.09))
    close(low_rank(output, x)[1], reference.log_prob(x), atol=1e-3, rtol=1e-4)
    close(low_rank.largest_variance(), torch.linalg.eigvalsh(reference.covariance_matrix[0, 0])[-1], atol=0, rtol=1e-3)


def test_the_kl_term_is_against_the_prior_of_the_images_class():
    vae = VAE(nn.Identity(), DiagonalPosterior(3, 2), nn.Linear(2, 3), Bernoulli(), classes=2)
    nn.init.normal_(vae.offsets)
    x, y = torch.rand(4, 3), torch.tensor([0, 1, 1, 0])
    q = vae.encode(x)
    expected = dist.kl_divergence(dist.Normal(q.mean, q.log_sigma.exp()), dist.Normal(vae.class_means[y], 1))
    close(vae(x, y).kl, expected.sum(1))


def test_importance_sampling_finds_the_likelihood_of_a_linear_mixture():
    torch.manual_seed(0)
    vae = VAE(nn.Identity(), FullRankPosterior(3, 2), nn.Linear(2, 3), DiagonalGaussian(0.5, sigmoid=False), classes=2)
    x, shares, samples = torch.rand(4, 3), torch.tensor([0.3, 0.7]), 200_000
    with torch.no_grad():
        vae.posterior.moments.bias[2:] = 0.8  # A proposal wide enough for both classes.
        vae.offsets.normal_(std=0.1)
        weights = vae.log_weights(x, vae.encode(x), lambda z: vae.log_prior(z, shares), samples)
        w = vae.decoder.weight / 4
        components = dist.MultivariateNormal(vae.decode(vae.class_means), w @ w.T + 0.25 * torch.eye(3))
    exact = dist.MixtureSameFamily(dist.Categorical(shares), components).log_prob(x)
    close(weights.logsumexp(0) - np.log(samples), exact, atol=0.03, rtol=0)
    assert (weights.mean(0) < exact).all()


@pytest.mark.parametrize("ratio", [0.5, 2, 16])
def test_the_alpha_law_is_the_optimum_of_the_objective(ratio):
    likelihood, coupling, x = DiagonalGaussian(0.2, sigmoid=False), Coupling(h_x=7), torch.full((1, 1), 0.5).double()
    critical = coupling.critical_alpha(likelihood.largest_variance(), likelihood.largest_variance())

    def loss(delta):
        (x_b, b), (x_s, s) = (likelihood(torch.full((1, 1, 1), sign * 2 * delta).double(), x) for sign in (1, -1))
        return float(ratio * critical * coupling(x, x, x_b, x_s)[1] - b - s)

    best = optimize.minimize_scalar(loss, bounds=(0, 20), method="bounded").x
    assert best**2 == pytest.approx(predicted_distance(ratio * critical, critical, 7), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "theirs"), [("rmsprop", torch.optim.RMSprop), ("adam", lambda p, lr: torch.optim.Adam(p, lr, (0.9, 0.99)))]
)
def test_optimisers_agree_with_torchs_plain_ones(name, theirs):
    torch.manual_seed(0)
    a, b = nn.Parameter(torch.ones(50)), nn.Parameter(torch.ones(50))
    first, second = optimisers.optimiser_for(ParameterGroup([a], name, 0.01))[0], theirs([b], lr=0.01)
    first.param_groups[0]["lr"] = 0.01
    for gradient in torch.randn(30, 50):
        a.grad, b.grad = gradient.clone(), gradient.clone()
        first.step()
        second.step()
    close(a, b)


@pytest.mark.parametrize("depth", range(1, 10))
@pytest.mark.parametrize(("kind", "size", "stride"), [(CONV, 3, 1), (CONV, 3, 2), (CONV_TRANSPOSE, 4, 2)])
def test_volume_convolutions_have_the_right_gradients_in_mixed_precision(kind, size, stride, depth):
    torch.manual_seed(0)
    layer, gradients = kind[3](8, 8, size, stride, padding=1), []
    x = torch.randn(4, 8, depth, 5, 4).to(memory_format=torch.channels_last_3d).requires_grad_()
    for mixed in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = layer(x).float().square().sum()
        gradients.append(torch.autograd.grad(loss, [layer.weight, x]))
    assert all((short - full).norm() < 0.03 * full.norm() for short, full in zip(*gradients, strict=True))


def test_muon_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(
        optimisers.orthogonalised(torch.randn(8, 64) * torch.linspace(1, 5, 8)[:, None]).float()
    )
    assert values.min() > 0.6 and values.max() < 1.3


@given(st.lists(st.floats(-3, 3), min_size=2, max_size=6))
def test_projection_onto_the_simplex(row):
    row = np.array(row)
    nearest = optimize.minimize(
        lambda p: ((p - row) ** 2).sum(),
        np.full(len(row), 1 / len(row)),
        bounds=[(0.05, 1)] * len(row),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-12,
    ).x
    np.testing.assert_allclose(onto_simplex(torch.tensor(row)[None], 0.05)[0], nearest, atol=1e-4)


def test_s3c_infers_the_exact_posterior_when_its_units_are_orthogonal():
    s3c = trainer_for(*bars(30), method="s3c", width=0.1).learner.method
    units = s3c.w.shape[1]
    with torch.no_grad():
        s3c.w.copy_(torch.eye(36)[:, :units])
    v = 2 * torch.randn(10, 36)
    h, s = s3c.infer(v, 60)
    on, off = dist.Normal(2.0, 2**0.5).log_prob(v[:, :units]), dist.Normal(0.0, 1.0).log_prob(v[:, :units])
    close(h, torch.sigmoid(-4 + on - off), atol=1e-4, rtol=0)
    close(s, (2 + v[:, :units]) / 2, atol=1e-4, rtol=0)


def test_the_bayesian_networks_kl_agrees_with_torch():
    bnn = trainer_for(*bars(30), method="bnn", width=0.25).learner.method
    expected = sum(
        dist.kl_divergence(
            dist.Normal(bnn.classifier.get_parameter(name), prior * spread.exp()), dist.Normal(0, prior)
        ).sum()
        for (name, prior), spread in zip(bnn.priors.items(), bnn.log_spreads, strict=True)
    )
    close(bnn.kl(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_adversarial_direction_has_length_epsilon_and_beats_a_random_one(preset):
    from evae.methods.baselines.vat import divergence, unit

    trainer = trainer_for(*bars(60), method="vat", preset=preset, epsilon=0.2, batch_size=32, width=0.25)
    for _ in range(10):
        trainer._step()
    vat, x = trainer.learner.method.eval(), trainer.batches.draw(0).pixels
    clean, perturbation = vat.adversary(x)
    close(perturbation.flatten(1).norm(dim=1), torch.full((32,), 0.2))
    worst, random = (divergence(clean, vat.classifier(x + r)) for r in (perturbation, 0.2 * unit(torch.randn_like(x))))
    assert worst > 2 * random


def test_class_moments_recover_each_class():
    torch.manual_seed(0)
    moments = ClassMoments(2, 2)
    for y in torch.randint(2, (100, 200)):
        moments.observe(torch.randn(200, 2) * (0.5 + y[:, None]) + 4 * y[:, None], y)
    deviation, mean = torch.std_mean(moments.sample(torch.ones(5000, dtype=torch.long)), 0)
    close(mean, torch.full((2,), 4.0), atol=0.1, rtol=0)
    close(deviation, torch.full((2,), 0.85 * 1.5), atol=0.1, rtol=0)


def test_clusters_recover_a_mixture_and_draw_from_it():
    torch.manual_seed(0)
    roots = torch.tensor([[[0.5, 0], [0.4, 0.2]], [[0.3, 0], [0, 1.0]]])
    parts = dist.MultivariateNormal(torch.tensor([[-2.0, 0], [2, 1]]), scale_tril=roots)
    truth, clusters = dist.MixtureSameFamily(dist.Categorical(torch.tensor([0.3, 0.7])), parts), Clusters(6, 2)
    for z in truth.sample((1500, 64)):
        clusters.observe(z, None)
    real, drawn = truth.sample((5000,)), clusters.sample(clusters.priors().multinomial(5000, True), spread=1)
    assert 0 < (truth.log_prob(real) - clusters.log_prob(real)).mean() < 0.1
    close(drawn.T.cov(), real.T.cov(), atol=0.15, rtol=0)
    grid = torch.cartesian_prod(*[torch.arange(-8, 8, 0.05)] * 2)
    close(clusters.log_prob(grid).exp().sum() * 0.05**2, torch.tensor(1.0), atol=1e-3, rtol=0)


def test_frechet_distance_agrees_with_scipy():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(300, 5)), random.normal(1, size=(200, 5)) @ random.normal(size=(5, 5))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert sample_quality.frechet_distance(a, b) == pytest.approx(expected)


def test_a_dropped_mode_costs_recall_and_not_precision():
    random = np.random.default_rng(0)
    real = random.normal(size=(600, 2)) + 50 * (np.arange(600) % 2)[:, None]
    precision, recall = sample_quality.precision_recall(real, random.normal(size=(600, 2)))
    assert precision > 0.93 and recall == pytest.approx(0.5, abs=0.04)


def test_calibration_error_by_hand():
    confidence, correct = np.array([0.9, 0.9, 0.62, 0.62]), np.array([True, False, True, True])
    assert metrics.calibration_error(confidence, correct) == pytest.approx((0.4 + 0.38) / 2)


@given(st.lists(st.integers(1, 13), min_size=2, max_size=3))
def test_a_decoder_draws_the_same_without_gradients(space):
    torch.manual_seed(0)
    decoder, z = ConvDecoder((1, *space), 3, [4, 6, 8]), 10 * torch.randn(2, 3)
    with torch.no_grad():
        found = decoder(z)
    torch.testing.assert_close(found, decoder(z))
