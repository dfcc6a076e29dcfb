"""The saved folder, and the way from each older format."""
