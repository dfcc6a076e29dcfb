"""Encoders, decoders, posteriors, likelihoods and the coupling, as plain `torch.nn` parts."""
