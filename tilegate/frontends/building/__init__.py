"""Writes graph IR in the manner of numpy, for importers. Shape arithmetic folds into symbolic sizes as it goes."""

from tilegate.frontends.building.assumptions import Example, NotStatic
from tilegate.frontends.building.builder import Builder
from tilegate.frontends.building.tensor import Depends, Tensor

__all__ = ["Builder", "Depends", "Example", "NotStatic", "Tensor"]
