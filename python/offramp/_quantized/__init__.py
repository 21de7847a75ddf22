"""Other libraries' quantized weights, restated as the arithmetic that the compiler keeps packed.

Importing any part of this needs PyTorch.
"""
