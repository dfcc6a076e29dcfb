"""Eq. 9 and Algorithm 1."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import bars, trainer_for
from torch import nn

import evae
from evae.nets.layers import output_shape


def test_j_agrees_with_equation_9_worked_by_hand(monkeypatch):
    """One pixel x = 1, two latents, σ = 0.5, α = 3, ε_b = (1, −1) and ε_s = (1, 2)."""
    x = np.array([0.0, 1.0, 1.0]).reshape(3, 1, 1)
    trainer = trainer_for(x, latent_dim=2, alpha=3, kernel="paper", likelihood="gaussian", sigma=0.5, sigmoid=False)
    method, noises = trainer.learner.method, [torch.tensor([[[1.0, 2.0]]]), torch.tensor([[[1.0, -1.0]]])]
    with torch.no_grad():
        for vae, moments in ((method.base, [1, 0, 0, math.log(2)]), (method.scaffold, [0, -1, 0, 0])):
            vae.posterior.moments.weight.zero_()
            vae.posterior.moments.bias.copy_(torch.tensor(moments))
            vae.decoder = nn.Linear(2, 1, bias=False)
            vae.decoder.weight.fill_(1)
        method.scaffold.posterior.bias.fill_(0.5 * math.sqrt(2))  # L = [[1, 0], [0.5, 1]]
    monkeypatch.setattr(torch, "randn", lambda *shape, **options: noises.pop())
    one = torch.ones(1, 1, 1, 1)
    j = -sum(method.minus_j(method.base(one), method.scaffold(one)).values())

    # z_b = (2, −2) and z_s = (1, 1.5), so the decoders' means, ½ + (z₁ + z₂)/4, are 0.5 and 1.125.
    log_likelihoods = -2 * 0.5**2 - 2 * 0.125**2 - 2 * math.log(0.5 * math.sqrt(2 * math.pi))
    kl_b, kl_s = (1 + 4 + 1 - 2) / 2 - math.log(2), (2.25 + 1 - 2) / 2
    r_e, r_d = math.exp(-(1 + 3.5**2)), math.exp(-(0.625**2))
    assert j.item() == pytest.approx(log_likelihoods - kl_b - kl_s + 3 * (r_e - r_d), abs=1e-5)


@pytest.mark.parametrize("update", ["joint", "alternating"])
@pytest.mark.parametrize(("alpha", "independent"), [(0, True), ("align", False)])
def test_alpha_zero_gives_two_independent_vaes(update, alpha, independent):
    for watched, disturbed in (("base", "scaffold"), ("scaffold", "base")):
        results = []
        for factor in (1, 2):
            trainer = trainer_for(bars(40)[0], alpha=alpha, update=update, batch_size=8, width=0.1)
            with torch.no_grad():
                for parameter in trainer.learner.method.vaes[disturbed].parameters():
                    parameter *= factor
            for _ in range(3):
                trainer._step()
            results.append(nn.utils.parameters_to_vector(trainer.learner.method.vaes[watched].parameters()))
        assert torch.equal(*results) == independent


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_each_half_of_algorithm_1_leaves_the_other_vae_unchanged(preset):
    trainer = trainer_for(*bars(40), preset=preset, update="alternating", alpha="diverse", batch_size=8, width=0.1)
    owners = [{"base"}, {"scaffold", "classification"}]
    for update, expected in zip(2 * trainer.stages[0].updates, 2 * owners, strict=True):
        before = copy.deepcopy(trainer.learner.method.state_dict())
        trainer.apply(update, trainer.batches.draw(0), 0.5)
        after = trainer.learner.method.state_dict()
        assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == expected


@pytest.mark.parametrize(("kernel", "usable"), [("scaled", True), ("paper", False)])
def test_only_the_scaled_coupling_has_a_usable_gradient_at_32_latents(kernel, usable):
    trainer = trainer_for(bars(60, (28, 28))[0], latent_dim=32, kernel=kernel, alpha=25, batch_size=16)
    losses, weight = (
        trainer.learner.method(trainer.batches.draw(0), 0.5),
        trainer.learner.method.base.posterior.moments.weight,
    )
    coupling, kl = (
        torch.autograd.grad(losses[name], weight, retain_graph=True)[0].norm()
        for name in ("latent_coupling", "base_kl")
    )
    assert coupling > 0.1 * kl if usable else coupling < 1e-6 * kl


def test_more_monte_carlo_samples_make_j_steadier():
    spreads = []
    for samples in (1, 16):
        trainer = trainer_for(bars(20)[0], samples=samples, batch_size=4, width=0.1)
        batch = trainer.batches.draw(0)
        spreads.append(np.std([sum(trainer.learner.method(batch, 0.5).values()).item() for _ in range(40)]))
    assert spreads[1] < spreads[0] / 2


@pytest.mark.parametrize(
    ("alpha", "regime"), [(0, "independent"), ("align", "aligned"), ("diverse", "diverse"), ("500c", "collapsed")]
)
def test_fit_reports_the_regime(alpha, regime):
    x = evae.read("digits").images
    summary = evae.EVAE(alpha=alpha, sigma=0.1, sigmoid=False, steps=400, batch_size=32, width=0.25).fit(x).summary_
    assert summary["regime"] == regime
    assert summary["critical_alpha"] == pytest.approx((x / 255).var(0).sum() / (4 * 0.1**2), rel=1e-3)
    if regime == "diverse":
        assert summary["decoder_distance"] == pytest.approx(summary["predicted_decoder_distance"], rel=0.25)


def test_two_valued_images_get_the_bernoulli_likelihood():
    x = bars(20)[0]
    assert trainer_for(x).learner.method.recipe.vae.likelihood == "gaussian"
    for trainer in (trainer_for(x > 100), trainer_for(255 * (x > 100)), trainer_for(x, binarise="dynamic")):
        assert trainer.learner.method.recipe.vae.likelihood == "bernoulli"
        assert trainer.batches.draw(0).pixels.unique().tolist() == [0, 1]


def test_the_paper_preset_is_table_1():
    def widths(network):
        return [len(layer.weight) for layer in network if hasattr(layer, "weight")]

    mnist = trainer_for(bars(20, (28, 28))[0], preset="paper")
    assert widths(mnist.learner.method.base.encoder) == [500, 300]
    assert widths(mnist.learner.method.scaffold.encoder) == [500, 200, 100]
    assert widths(mnist.learner.method.base.decoder) == widths(mnist.learner.method.scaffold.decoder) == [200, 784]
    cifar = trainer_for(*bars(20, (32, 32, 3)), preset="paper")
    assert widths(cifar.learner.method.base.encoder) == [32, 64, 200]
    assert widths(cifar.learner.method.scaffold.encoder) == [32, 32, 200]
    assert output_shape(cifar.learner.method.base.encoder[:5], (3, 32, 32)) == (64, 4, 4)
    for trainer, optimiser in ((mnist, "rmsprop"), (cifar, "adam")):
        assert {group.optimiser for group in trainer.optimisers} == {optimiser}
        assert (trainer.stages[0].images, len(trainer.stages[0].updates)) == (100, 2)
        assert (trainer.learner.method.coupling.h_z, trainer.learner.method.coupling.h_x) == (1, 1)
