"""FixMatch's training images per second, beside USB's, on USB's own WRN-28-2 with 64 labelled and 192 other images.

USB runs its own step, optimiser and weight average, on batches that are ready-made: its augmentation is not charged to
it. evae's time includes its augmentation.
"""

import importlib.abc
import importlib.machinery
import sys
import time
from argparse import Namespace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
from measuring import measure
from torch import nn

import evae
from evae.nets.layers import ChannelsLast

STEPS = 12
LABELLED, OTHERS = 64, 192
UNUSED = ("torchvision", "torchaudio", "timm", "transformers", "wandb", "aim", "skimage", "progress", "ruamel")


class Unused(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for what USB imports, and a step on ready-made batches never calls."""

    def find_spec(self, name, path, target=None):
        unused = name.partition(".")[0] in UNUSED or name.startswith(("torch.utils.tensorboard", "semilearn.datasets"))
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if unused else None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def usb_seconds() -> float:
    class WithoutData(FixMatch):
        def set_dataset(self):
            return None

    arguments = Namespace(
        algorithm="fixmatch", num_classes=10, ema_m=0.999, epoch=1, num_train_iter=1000, num_eval_iter=10**6,
        num_log_iter=10**6, ulb_loss_ratio=1.0, use_cat=True, amp=False, clip_grad=0, save_name="", save_dir="",
        resume=False, gpu=None, rank=0, distributed=False, world_size=1, use_pretrain=False, pretrain_path="",
        optim="SGD", lr=0.03, momentum=0.9, weight_decay=5e-4, layer_decay=1.0, num_warmup_iter=0, use_wandb=False,
        use_aim=False, T=0.5, p_cutoff=0.95, hard_label=True,
    )  # fmt: skip
    usb = WithoutData(arguments, wrn_28_2)
    update, average = usb.hooks_dict["ParamUpdateHook"], usb.hooks_dict["EMAHook"]
    average.before_run(usb)
    batch = torch.rand(LABELLED, 3, 32, 32), torch.arange(LABELLED) % 10, *torch.rand(2, OTHERS, 3, 32, 32)
    for step in range(STEPS + 1):
        if step == 1:
            began = time.perf_counter()
        usb.out_dict, usb.log_dict = usb.train_step(*batch)
        update.after_train_step(usb)
        average.after_train_step(usb)
    return time.perf_counter() - began


class Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layout, self.network = ChannelsLast(), wrn_28_2(num_classes=10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(self.layout(x), only_feat=True)


def evae_seconds() -> float:
    images = np.random.default_rng(0).integers(0, 256, (OTHERS, 32, 32, 3), np.uint8)
    model = evae.Baseline("fixmatch", steps=STEPS + 1, batch_size=OTHERS, encoder=Features(), device="cpu")
    history = model.fit(images, np.arange(OTHERS) % 10).history_
    return history[-1]["seconds"] - history[0]["seconds"]


if __name__ == "__main__":
    home = Path(__file__).parent.parent / ".venv-usb"
    if not home.exists():
        measure(sys.executable, "-m", "pip", "install", "--no-deps", "--target", home, "semilearn==0.3.2")
    sys.path.append(str(home))
    sys.meta_path.insert(0, Unused())
    from semilearn.algorithms.fixmatch import FixMatch
    from semilearn.nets.wrn import wrn_28_2

    seconds = {"USB": usb_seconds(), "evae": evae_seconds()}
    for name, each in seconds.items():
        print(f"{name}: {STEPS * (LABELLED + OTHERS) / each:,.0f} images/s")
    print(f"Ratio: {seconds['USB'] / seconds['evae']:.2f}")
