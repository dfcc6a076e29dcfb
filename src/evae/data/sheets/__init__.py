"""From the rows of label sheets to labels, groups and splits."""
