"""Table 1's base VAE under pythae's own trainer. `throughput.py` runs this in pythae's environment."""

import sys
import tempfile
import time

import numpy as np
import torch
from pythae.data.datasets import BaseDataset
from pythae.models import VAE, VAEConfig
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder
from pythae.trainers import BaseTrainer, BaseTrainerConfig
from torch import nn


class Encoder(BaseEncoder):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(784, 500), nn.ReLU(), nn.Linear(500, 300), nn.ReLU(), nn.Linear(300, 64))

    def forward(self, x: torch.Tensor) -> ModelOutput:
        mean, log_variance = self.layers(x).chunk(2, 1)
        return ModelOutput(embedding=mean, log_covariance=log_variance)


class Decoder(BaseDecoder):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 200), nn.ReLU(), nn.Linear(200, 784), nn.Sigmoid())

    def forward(self, z: torch.Tensor) -> ModelOutput:
        return ModelOutput(reconstruction=self.layers(z))


images, epochs = torch.from_numpy(np.load(sys.argv[1]) > 127).flatten(1).float(), int(sys.argv[2])
with tempfile.TemporaryDirectory() as folder:
    options = BaseTrainerConfig(
        output_dir=folder,
        per_device_train_batch_size=100,
        num_epochs=epochs,
        optimizer_cls="RMSprop",
        learning_rate=1e-3,
    )
    model = VAE(VAEConfig(input_dim=(784,), latent_dim=32), Encoder(), Decoder())
    trainer = BaseTrainer(model, BaseDataset(images, torch.zeros(len(images))), training_config=options)
    began = time.perf_counter()
    trainer.train()
    print(time.perf_counter() - began)
