"""Writes graph IR in the manner of numpy, for importers. Shape arithmetic folds into symbolic sizes as it goes."""

from tilegate.frontends.builder.assumptions import Example, NotStatic
from tilegate.frontends.builder.builder import Builder
from tilegate.frontends.builder.tensor import Depends, Tensor

__all__ = ["Builder", "Depends", "Example", "NotStatic", "Tensor"]
