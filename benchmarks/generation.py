"""The generator on the scan sets, beside version 0.4.0 and a DDPM. Runs and grids go into the current folder."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import judging
import numpy as np
import peer
import torch
from measuring import SLOWER, measure
from measuring import evae as command
from scan_sets import ScanSet, main

import evae
from evae.nets.hashing import CopyCheck
from evae.report.pictures import grid

MINUTES, SAMPLES = float(os.environ.get("MINUTES", 10)) * SLOWER, 200
RELEASED = "e237038"


def judged(name: str, scans: ScanSet, images: np.ndarray) -> None:
    real, found = judging.features(scans.test.images), judging.features(images)
    figures = f"KID {judging.kid(real, found):.1f}, coverage {judging.coverage(real, found):.2f}"
    print(f"{scans.folder.name}, {name}: {figures}", flush=True)
    shown = judging.small(images[:: len(images) // 16][:16]).movedim(1, -1).mul(255).round().byte().numpy()
    grid(shown, 8).save(f"{scans.folder.name}-{name}.png")


def ours(sets: list[ScanSet]) -> None:
    """With all labels, from a cold cache."""
    for scans in sets:
        with tempfile.TemporaryDirectory() as os.environ["EVAE_CACHE"]:
            run = Path(f"{scans.folder.name}-run")
            fit = command("fit", *scans.source, "--minutes", MINUTES, "--out", run, "--overwrite")
        del os.environ["EVAE_CACHE"]
        print(f"{scans.folder.name}: fit {fit}; 16 samples", command("sample", run, "-n", 16, "--out", run / "16.png"))
        model, counts = evae.load(run), np.bincount(scans.train.labels) / len(scans.train)
        print(model.summary_["generator"])
        asked = np.sort(np.random.default_rng(0).choice(len(counts), SAMPLES, p=counts))
        kinds = zip(*np.unique(asked, return_counts=True), strict=True)
        images = np.concatenate([model.sample(int(n), model.classes_[k], random_state=int(k)) for k, n in kinds])
        judged("evae", scans, images)
        judged("real", scans, scans.train.images[np.random.default_rng(0).permutation(len(scans.train))[:SAMPLES]])
        print(f"The peer agrees with the class asked for: {np.mean(answers(scans, images) == asked):.0%}", flush=True)


def answers(scans: ScanSet, images: np.ndarray) -> np.ndarray:
    """Of the peer, trained on the real images."""
    model = peer.classifier().fit(scans.peer_features(scans.train), scans.train.labels)
    return model.predict(peer.features(images.round().astype(np.uint8)))


def counterfactuals(sets: list[ScanSet]) -> None:
    """On the run that `ours` left, for 25 test images of each of two classes."""
    for scans in sets:
        model = evae.load(f"{scans.folder.name}-run")
        for own, to in ((0, 1), (1, 0)):
            before = scans.test.images[
                np.random.default_rng(0).permutation(np.flatnonzero(scans.test.labels == own))[:25]
            ]
            after = model.counterfactual(before, model.classes_[to])
            changed = np.mean(answers(scans, before) != answers(scans, after))
            print(f"To {model.classes_[to]}: {changed:.0%} of answers change, SSIM {judging.ssim(before, after):.3f}")


def copies(sets: list[ScanSet]) -> None:
    """Fifty training images. Planted copies have been through the autoencoder and shifted, and half are mirrored."""
    for scans in sets:
        random = np.random.default_rng(0)
        few = scans.train.take(np.sort(random.permutation(len(scans.train))[:50]))
        model = evae.EVAE(minutes=MINUTES).fit(few, report=False)
        flow, real = model.model_.flow, judging.small(few.images)
        encode = flow.method.recipe.autoencoder.on(torch.device("cpu"), torch.float32)
        drawn = flow.decode(torch.cat([*map(encode, real.split(1))]).view(-1, *flow.method.shape))
        shifted = [each.roll(random.integers(-8, 9, 2).tolist(), (1, 2)) for each in drawn]
        planted = torch.stack([each.flip(2) if number % 2 else each for number, each in enumerate(shifted)])
        check = CopyCheck(model.model_.hashes)
        caught, others = (check.nearest(each)[1] for each in (planted, judging.small(scans.test.images[::5])))
        print(model.summary_["generator"], f"{caught.sum()} of 50 copies are caught")
        print(f"{others.float().mean():.0%} of test images are taken for copies")
        samples = judging.small(model.sample(32))
        pairs = torch.cat([samples[:8], real[check.nearest(samples[:8])[0]]])
        grid(pairs.movedim(1, -1).mul(255).byte().numpy(), 8).save(f"{scans.folder.name}-nearest.png")
        print(f"{check.nearest(samples)[1].sum()} of 32 samples are copies", flush=True)


def released(sets: list[ScanSet]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = subprocess.check_output(["git", "archive", RELEASED, "src"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        old = "/usr/bin/env", f"PYTHONPATH={folder}/src", f"EVAE_CACHE={folder}", sys.executable, "-m", "evae"
        for scans in sets:
            run, out = Path(folder, scans.folder.name), Path(folder, f"{scans.folder.name}.npy")
            measure(*old, "fit", *scans.source, "--minutes", MINUTES, "--out", run)
            measure(*old, "sample", run, "-n", SAMPLES, "--out", out)
            judged("0.4.0", scans, np.load(out))


def ddpm(sets: list[ScanSet]) -> None:
    """A small U-Net at 64 pixels, with v-prediction, a cosine schedule and 20 DDIM steps, which suit a short run."""
    from diffusers import DDIMScheduler, UNet2DModel

    for scans in sets:
        began, x = (
            time.monotonic(),
            judging.small(scans.train.images, 64)[:, : scans.train.channels_last.shape[-1]] * 2 - 1,
        )
        blocks = {"down_block_types": ["DownBlock2D"] * 3, "up_block_types": ["UpBlock2D"] * 3, "layers_per_block": 1}
        network = UNet2DModel(64, x.shape[1], x.shape[1], block_out_channels=(16, 32, 64), norm_num_groups=8, **blocks)
        scheduler = DDIMScheduler(
            beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", timestep_spacing="trailing"
        )
        optimiser, steps = torch.optim.AdamW(network.to(memory_format=torch.channels_last).parameters()), 0
        while (progress := (time.monotonic() - began) / (60 * MINUTES)) < 1:
            clean, times = x[torch.randint(len(x), (8,))], torch.randint(1000, (8,))
            noise, steps = torch.randn_like(clean), steps + 1
            with torch.autocast("cpu"):
                found = network(scheduler.add_noise(clean, noise, times), times).sample
            (found - scheduler.get_velocity(clean, noise, times)).square().mean().backward()
            optimiser.param_groups[0]["lr"] = 2e-3 * min(steps / 50, 1, 2 * (1 - progress))
            optimiser.step()
            optimiser.zero_grad()
        scheduler.set_timesteps(20)
        images = torch.randn(SAMPLES, *x.shape[1:])
        for step in scheduler.timesteps:
            with torch.no_grad(), torch.autocast("cpu"):
                found = torch.cat([network(each, step).sample for each in images.split(8)])
            images = scheduler.step(found.float(), step, images).prev_sample
        print(f"{steps:,} steps")
        judged("DDPM", scans, (images.movedim(1, -1).numpy().clip(-1, 1) + 1) * 127.5)


if __name__ == "__main__":
    main(__doc__, ours, counterfactuals, copies, released, ddpm)
