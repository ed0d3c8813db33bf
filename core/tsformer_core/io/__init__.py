"""Checkpoints, pretrained weights, tables, reports and other files."""
