"""Cases for ATen's indexing, joining, products, layers and losses. Eager PyTorch is their judge."""

from aten_cases import indexing, joining, layers, products
from aten_cases.case import CASES

__all__ = ["CASES", "indexing", "joining", "layers", "products"]
