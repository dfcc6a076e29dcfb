"""The labelling page and its server. Nothing here waits for PyTorch before it shows an image."""
