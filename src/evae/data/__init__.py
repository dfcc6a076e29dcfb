"""Readers, label sheets, preprocessing, splits and augmentation."""
