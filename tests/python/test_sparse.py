"""Products by sparse matrices, which are not made dense."""

import numpy as np
import onnx
import pytest
import torch

import offramp
from support import checks, formulas, models
from support.formulas import drawn
from support.torch_archives import module_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|invariant)")


def edges(nodes, count):
    """With a hub, repeated edges, and nodes that have none."""
    indices = torch.randint(1, nodes, (2, count), generator=torch.Generator().manual_seed(0))
    indices[0, : count // 10] = 7
    indices[:, -1] = indices[:, -2]
    return indices, drawn(count) / 4


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=["coo", "csr"])
def test_a_graph_network_whose_matrix_would_take_160_gb(tmp_path, layout):
    def forward(self, x):
        return self.adjacency @ torch.sparse.mm(self.adjacency, x).relu()

    nodes = 200_000
    matrix = torch.sparse_coo_tensor(*edges(nodes, 5000), (nodes, nodes)).to_sparse(layout=layout)
    model, x = module_of(forward, adjacency=matrix), drawn(nodes, 2)
    offramp.compile(model, example_inputs=x, **checks.CPU).save(tmp_path / "model.ofr")
    assert (tmp_path / "model.ofr").stat().st_size < 4_000_000
    torch.testing.assert_close(offramp.load(tmp_path / "model.ofr")(x), model(x))


def test_on_each_side_and_each_back_end(tmp_path):
    indices, values = edges(400, 3000)

    def function(x):
        matrix = torch.sparse_coo_tensor(indices, values, (400, 400))
        return matrix @ x, x.T @ matrix, torch.addmm(x, matrix.t(), x, alpha=2)

    x = drawn(400, 3)
    x[0] = torch.inf  # No edge leads there.
    formulas.check(tmp_path, function, (x,))


def test_edges_that_are_inputs(tmp_path):
    def function(indices, values, x):
        return torch.sparse.mm(torch.sparse_coo_tensor(indices, values, (len(x), len(x))), x)

    formulas.check(tmp_path, function, (*edges(100_000, 300), drawn(100_000, 1)), on=("cuda",))


def test_a_sparse_input_is_refused_with_the_way_round():
    matrix = torch.eye(3).to_sparse()
    with pytest.raises(offramp.Error, match="pass its indices and values"):
        offramp.compile(module_of(lambda a, x: a @ x), example_inputs=(matrix, drawn(3, 2)))


def test_an_onnx_initializer():
    nodes = 50_000
    matrix = torch.sparse_coo_tensor(*edges(nodes, 2000), (nodes, nodes)).coalesce()
    model = models.model(
        f"(float[{nodes},2] x) => (y, z) {{ y = MatMul(a, x)  z = Gemm<transA=1, transB=1>(x, a) }}"
    )
    values = onnx.numpy_helper.from_array(matrix.values().numpy(), "a")
    indices = onnx.numpy_helper.from_array(np.ascontiguousarray(matrix.indices().T))
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, indices, [nodes, nodes])
    )
    x = drawn(nodes, 2)
    expected = [(matrix @ x).numpy(), (matrix @ x).T.numpy()]
    checks.assert_same(offramp.compile(model, **checks.CPU).run({"x": x.numpy()}), expected)
