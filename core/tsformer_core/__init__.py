"""Attention, encodings, blocks, kernels and training, with no knowledge of series, images or text.

Shapes are written in one set of letters throughout the project:

    B  batch              T  query tokens       S  key tokens         D  embed_dim
    H  heads              G  key-value heads    E  head_dim           K  classes
    C  channels           L  context steps      F  future steps       P  steps in a patch
    Q  quantiles          Y  image height       X  image width        N  any other count

This file imports nothing, so that a command that needs no torch does not wait for it.
"""
