"""Conversion of (id, value) pairs to a dense tensor with one column per requested id."""

from tensorops.sparse.dense import sparse_to_dense_mask, sparse_to_dense_mask_grad

__all__ = ["sparse_to_dense_mask", "sparse_to_dense_mask_grad"]
