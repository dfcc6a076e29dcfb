"""Whether a run gets a flow to draw its images, and how large a one its budget can train."""

from evae.config import Config
from evae.data import axes
from evae.data.preprocessing import Preprocessing
from evae.nets.latent_autoencoder import SHRINK, PretrainedAutoencoder
from evae.recipes.recipe import FlowRecipe, Recipe

SMALLEST_SIDE = 96  # Below it the latent grid holds less than the VAEs' own decoders draw.
FEWEST_STEPS, FEWEST_OPERATIONS = 500, 3e13  # With less, the VAEs draw better. A laptop does so many in 90 s.
_WIDE, _LARGE = 5e14, 3e15  # Operations that pay for a wider network, and for 256 pixels.
_COMPONENTS = 32
_BATCH_SIZE, _LARGE_BATCH_SIZE = 24, 128


def suits(config: Config, recipe: Recipe, prep: Preprocessing) -> bool:
    *space, channels = prep.input_shape
    special = recipe.data.registered or prep.two_valued or prep.binarise or prep.mask is not None
    flat = len(space) == 2 and channels in (1, 3) and not special
    return bool(recipe.views) and flat and (config.size or max(space)) >= SMALLEST_SIDE


def choose(config: Config, recipe: Recipe, prep: Preprocessing, operations: float) -> FlowRecipe:
    """Downloads the autoencoder. A budget in steps has 0 `operations`, as it depends on no timing."""
    assert recipe.views
    space, unit = prep.input_shape[:-1], 2 * SHRINK
    longest = config.size or min(max(space), 256 if operations >= _LARGE else 128)
    height, width = (unit * max(1, round(side / unit)) for side in axes.fitted(space, longest))
    latents = recipe.views.latent_dim, recipe.vae.latent_dim
    return FlowRecipe(
        PretrainedAutoencoder.default((height, width)),
        latents,
        (min(latents[0], _COMPONENTS), min(latents[1], _COMPONENTS)),
        len(recipe.task.priors) if recipe.classes else 1,
        8 * max(1, round(config.width * (10 if operations >= _WIDE else 6))),
        3 if operations >= _WIDE else 2,
        config.batch_size or (_LARGE_BATCH_SIZE if operations >= _LARGE else _BATCH_SIZE),
    )
