"""NumPy versions of TensorRT's resize and grid sample layers."""
