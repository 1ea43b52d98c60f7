"""CMTM: fuses several views, and several modalities, of the same rows (Cui et al. 2018)."""

from hashfed.learning.cmtm.classifier import CMTM

__all__ = ["CMTM"]
