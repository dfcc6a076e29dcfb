"""The one training loop, with its batches, optimisers, device and precision."""
