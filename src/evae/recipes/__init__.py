"""From options and statistics of the data to networks and their optimisers."""
