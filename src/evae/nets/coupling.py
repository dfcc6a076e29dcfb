"""What ties the two VAEs together: Eq. 2 and 4, and the critical α that follows from them."""

import torch
from torch import Tensor, nn


class Coupling(nn.Module):
    """The similarities R_e and R_d. The paper prints both bandwidths as 1."""

    def __init__(self, h_z: float = 1.0, h_x: float = 1.0) -> None:
        super().__init__()
        self.h_z, self.h_x = h_z, h_x

    def forward(self, z_b: Tensor, z_s: Tensor, x_b: Tensor, x_s: Tensor) -> tuple[Tensor, Tensor]:
        """Latents are (samples, N, K) and decoder means (samples, N, D). Returns two tensors of shape (N,)."""
        r_e = torch.exp(-(z_b - z_s).square().sum(-1) / self.h_z).mean(0)  # Eq. 2
        r_d = torch.exp(-nn.functional.mse_loss(x_b, x_s, reduction="none").sum(-1) / self.h_x).mean(0)  # Eq. 4
        return r_e, r_d

    def critical_alpha(self, variance_b: Tensor | float, variance_s: Tensor | float) -> Tensor | float:
        """The α above which the decoders split, from each one's largest variance."""
        return self.h_x / (2 * (variance_b + variance_s))
