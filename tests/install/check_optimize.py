"""Runs `optimize` with an installed Offramp, apart from the check that needs no PyTorch."""

import torch

import offramp

model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU()).eval().requires_grad_(False)
x = torch.randn(3, 16)
expected = model(x)
torch.testing.assert_close(offramp.optimize(model)(x), expected)
(report,) = offramp.reports(model)
assert [region["backend"] for region in report.to_dict()["regions"]] == ["onednn"]
