import numpy as np
import pytest
import torch
from helpers import bars, trainer_for
from scipy import ndimage

from evae.data.augment import Augmentation


def textures(count=200):
    """Colour images with no preferred side."""
    return ndimage.gaussian_filter(np.random.default_rng(0).random((count, 16, 16, 3)), (0, 1, 1, 0))


def chosen(x, y=None, **options):
    return trainer_for(x, y, width=0.1, **options).learner.method.recipe


@pytest.mark.parametrize("shape", [(3, 9, 20), (1, 6, 8, 10)])
def test_each_image_gets_its_own_draw_and_the_default_changes_nothing(shape):
    x = torch.rand(1, *shape).expand(8, *shape)
    assert torch.equal(Augmentation()(x), x)
    views = Augmentation(shift=0.2, warped=1, bend=0.05, light=1, cutout=0.4)(x)
    assert views.shape == x.shape and len(views.flatten(1).unique(dim=0)) == 8


@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_a_share_of_cutouts_show_another_image(share):
    torch.manual_seed(0)
    x = torch.arange(400.0).view(-1, 1, 1, 1).expand(-1, 1, 20, 20)
    changed = (Augmentation(cutout=0.3, cutmix=share)(x) != x).flatten(1).float().mean(1)
    assert (changed > 0).float().mean() == pytest.approx(share, abs=0.07) and changed.max() < 0.1


def test_the_weak_view_moves_by_whole_pixels_even_in_mixed_precision():
    x = torch.zeros(50, 1, 20, 30)
    x[..., 10, 15] = 1
    with torch.autocast("cpu", torch.bfloat16):
        views = Augmentation(shift=0.2, warped=1, light=1, cutout=1)(x, 0).flatten(1)
    assert views.amax(1).min() > 0.999 and len(views.argmax(1).unique()) > 10


def test_a_turn_keeps_a_circle_round_in_an_oblong_image():
    rows, columns = torch.meshgrid(torch.arange(20) - 9.5, torch.arange(60) - 29.5, indexing="ij")
    disc = torch.exp(-(rows**2 + columns**2) / 20).expand(8, 1, 20, 60)
    torch.testing.assert_close(Augmentation(warped=1, turn=0.5, stretch=0)(disc), disc, atol=0.03, rtol=0)


def test_images_are_mirrored_only_where_that_keeps_their_class():
    x, y = textures(), np.arange(200) % 2
    assert chosen(x, y).augmentation.flip
    assert not chosen(x[..., 0], y).augmentation.flip and chosen(x[..., 0], y, flip=True).augmentation.flip
    sided, slanted = x.copy(), x.copy()
    sided[y == 0, :, :4] += 0.2
    sided[y == 1, :, -4:] += 0.2
    for number, image in enumerate(slanted):
        image += 0.2 * np.sin(np.arange(16)[:, None] + (1 - 2 * y[number]) * np.arange(16) + number)[..., None]
    assert not chosen(sided, y).augmentation.flip and not chosen(slanted, y).augmentation.flip


def test_fmri_is_recognised_in_a_bare_array():
    random = np.random.default_rng(0)
    standardised = random.normal(size=(300, 10, 12)) * (random.random((10, 12)) > 0.3)
    assert (
        chosen(standardised).data.registered and chosen(standardised + 1000 * random.random((10, 12))).data.registered
    )
    assert not chosen(bars(60)[0]).data.registered and not chosen(textures()).data.registered
    assert not chosen(standardised, registered=False).data.registered


def test_solid_shapes_are_turned_freely_only_where_the_class_is_not_a_pose():
    y, blocks = np.arange(40) % 2, np.zeros((3, 40, 12, 12, 12))
    for number, label in enumerate(y):
        corner = 2 + number // 2 % 3
        blocks[0, number, *[slice(corner + 1 - label, corner + 4 + label)] * 3] = 1
        blocks[1, number, corner : corner + 2, *[np.s_[2:9, 4:6], np.s_[4:6, 2:9]][label]] = 1
        blocks[2, number, corner : corner + 2, 4:6, 1 + 7 * label : 4 + 7 * label] = 1
    assert [chosen(x, y).augmentation.turn > 2 for x in blocks] == [True, False, False]


@pytest.mark.parametrize("flip", [False, True])
def test_test_time_shifts_are_small_shifts_that_mirror_only_where_allowed(flip):
    x = torch.zeros(1, 1, 32, 64)
    x[..., 10, 20] = 1
    places = [
        tuple(view[0, 0].nonzero()[0].tolist()) for view in Augmentation(flip=flip, shifts_at_test=True).at_test_time(x)
    ]
    assert len(set(places)) == 5 + flip and sum(column > 32 for _, column in places) == 3 * flip
    assert all(abs(row - 10) <= 2 and abs(min(column, 63 - column) - 20) <= 4 for row, column in places)


def strokes(most_slant, count=400):
    """A thick or a thin upright stroke on a black ground."""
    random, y = np.random.default_rng(0), np.arange(count) % 2
    rows, columns = np.mgrid[-1:1:24j, -1:1:24j]
    slant, place, length = random.uniform(-1, 1, (3, count, 1, 1))
    across = columns - most_slant * (slant * rows + place / 2)
    x = (np.abs(across) < 0.1 + 0.3 * y[:, None, None]) & (np.abs(rows) < 0.7 + 0.2 * length)
    return x * random.uniform(0.8, 1, (count, 1, 1)) + 0.3 * x * random.random(x.shape), y


def test_images_are_turned_about_as_far_as_they_vary_whatever_their_ground():
    upright, slanted = (chosen(*strokes(slant)).augmentation for slant in (0, 0.8))
    assert upright.turn < 0.6 * slanted.turn and upright.shift < 0.6 * slanted.shift
    assert max(upright.warped, slanted.warped) <= 0.75


def test_brightness_is_changed_less_where_it_is_the_class():
    x, y = textures(300)[..., 0], np.arange(300) % 3
    assert chosen(x + 0.08 * y[:, None, None], y).augmentation.light < 0.7 * chosen(x, y).augmentation.light


def test_a_scan_on_a_black_ground_is_not_taken_for_a_solid_shape():
    x = np.pad(np.random.default_rng(0).random((40, 4, 4, 4)), ((0, 0), *[(4, 4)] * 3))
    assert chosen(x, np.arange(40) % 2).augmentation.turn < 1
