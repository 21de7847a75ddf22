"""The repository that export-triton writes. test_triton_server.py has the real server read it."""

import json

import pytest

import offramp
from support import command, models, stateful
from support.ray_models import EMBEDDER, SHIFTED

model_config = pytest.importorskip("tritonclient.grpc.model_config_pb2")
text_format = pytest.importorskip("google.protobuf.text_format")


def export(*arguments):
    return command.run("export-triton", *arguments, program=command.NATIVE)


def saved(model, folder, **options):
    offramp.compile(model, backends=["reference"], **options).save(folder / "m.ofr")
    return folder / "m.ofr"


def config_of(path, *flags):
    """As protobuf reads it, with Triton's own schema."""
    result = export(path, path.parent / "models", *flags)
    assert result.returncode == 0, result.stderr
    assert (path.parent / "models/m/1/model.ofr").read_bytes() == path.read_bytes()
    text = (path.parent / "models/m/config.pbtxt").read_text()
    return text_format.Parse(text, model_config.ModelConfig())


def dims_of(ports):
    return {port.name: list(port.dims) for port in ports}


def test_independent_rows_are_merged_up_to_the_programs_limit(tmp_path):
    config = config_of(saved(EMBEDDER, tmp_path, shapes={"ids": [(1, 1), (4, 8), (12, 16)]}))
    assert (config.backend, config.max_batch_size) == ("offramp", 12)
    assert config.HasField("dynamic_batching")
    assert dims_of(config.input) == {"ids": [-1], "bias": [3]}
    assert dims_of(config.output) == {"states": [-1, 3], "pooled": [3]}
    assert config.input[0].data_type == model_config.TYPE_INT64


def test_flags(tmp_path):
    config = config_of(saved(EMBEDDER, tmp_path), "--instances", "3", "--max-batch-size", "500")
    assert (config.max_batch_size, config.instance_group[0].count) == (500, 3)
    path = saved(EMBEDDER, tmp_path, shapes={"ids": [(1, 1), (4, 8), (12, 16)]})
    assert "at most 12 rows" in export(path, tmp_path / "other", "--max-batch-size", "13").stderr
    assert not (tmp_path / "other").exists()


def test_dependent_rows_are_not_merged(tmp_path):
    path = saved(models.model("(float[N,2] x) => (y) { y = Softmax<axis = 0>(x) }"), tmp_path)
    config = config_of(path)
    assert (config.max_batch_size, dims_of(config.input)) == (0, {"x": [-1, 2]})
    assert not config.HasField("dynamic_batching")
    result = export(path, tmp_path / "other", "--max-batch-size", "8")
    assert (result.returncode, "not proved independent" in result.stderr) == (2, True)


def test_a_model_with_state_gets_sequences(tmp_path):
    config = config_of(stateful.save_totals(tmp_path / "m.ofr"))
    assert (config.max_batch_size, config.instance_group[0].count) == (0, 4)
    assert config.sequence_batching.HasField("direct")


def test_inputs_with_defaults_are_optional_unless_requests_are_merged(tmp_path):
    config = config_of(saved(SHIFTED, tmp_path))
    assert {port.name: port.optional for port in config.input} == {"x": False, "shift": True}
    assert config.max_batch_size == 0
    (tmp_path / "merged").mkdir()
    config = config_of(saved(SHIFTED, tmp_path / "merged"), "--max-batch-size", "8")
    assert (config.max_batch_size, dims_of(config.input)) == (8, {"x": [3]})


def test_names_stay_text(tmp_path):
    name = 'x"\n} backend: "python" # \\ \N{SNOWMAN}'
    model = models.model("(float[N,2] x) => (y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    config = config_of(saved(model, tmp_path))
    assert (config.backend, dims_of(config.input)) == ("offramp", {name: [2]})


@pytest.mark.parametrize("name", ["", "..", "../outside", ".hidden", "/"])
def test_a_name_is_one_folder(tmp_path, name):
    result = export(saved(EMBEDDER, tmp_path), tmp_path / "models", "--name", name)
    assert (result.returncode, "cannot name a model's folder" in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.ofr"]


def test_nothing_is_overwritten(tmp_path):
    path, repository = saved(EMBEDDER, tmp_path), tmp_path / "models"
    (repository / "m").mkdir(parents=True)
    (repository / "m/config.pbtxt").write_text("mine")
    (repository / "link").symlink_to("absent")
    for name in "m", "link":
        result = export(path, repository, "--name", name)
        assert (result.returncode, "is there already" in result.stderr) == (1, True)
    assert export(path, repository, "--name", "second").returncode == 0
    assert [file.read_text() for file in (repository / "m").iterdir()] == ["mine"]
    assert not (repository / "absent").exists()


def test_what_triton_cannot_serve_is_refused(tmp_path):
    model = models.model("(float[2] x) => (y) { y = Cast<to = 17>(x) }")
    assert "which Triton lacks" in export(saved(model, tmp_path), tmp_path / "models").stderr
    (tmp_path / "m.json").write_text(json.dumps({}))
    assert "cannot export" in export(tmp_path / "m.json", tmp_path / "models").stderr
    assert not (tmp_path / "models").exists()
