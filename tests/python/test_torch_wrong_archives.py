"""Archives that are damaged, of another version, or pickled."""

import copy
import json
import random
import re
import zipfile

import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import offramp
from offramp import _core
from support.torch_archives import VARIES, module_of, numbered, save


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return path


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    def forward(self, x):
        self.seen[1:].add_(1)
        y = (x.view(-1, 2, 2)[:, 1] * self.scale.t()[0]).as_strided((2,), (1,))
        return {"y": torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)), "z": x.chunk(2, 1)}

    model = module_of(forward, scale=numbered(2, 3), seen=torch.zeros(3))
    path = tmp_path_factory.mktemp("sample") / "model.pt2"
    program = torch.export.export(model, (numbered(3, 4),), dynamic_shapes=(VARIES,))
    torch.export.save(program, path)
    return path


@pytest.mark.parametrize(
    ("entry", "old", "new", "message"),
    [
        ("model.json", '"major": 8', '"major": 9', "version 9 of the export schema"),
        ("model.json", '"nodes"', '"knots"', "it is damaged"),
        ("model.json", r"aten\.(sin|mul)\.", r"own.\1.", r'"own\.mul\..*"own\.sin\.'),
        ("model.json", r"aten\.gt\.", "aten.add.", "but the archive records bool"),
        ("model.json", '"name": "dim"', '"name": "axis"', '"axis" is not supported'),
        ("model.json", r"aten\.chunk\.", "aten.alias.", '"chunks" is not supported'),
        ("weights_config.json", '"as_int": 2', '"as_int": 9', "its file holds 6"),
        ("weights_config.json", '"dtype": 7', '"dtype": 99', "the dtype numbered 99"),
        ("weights_config.json", "weight_0", "other", "has no entry"),
        ("weight_0", "(?s).+", "", "its file is empty"),
        ("archive_version", "0", "1", "archive_version is not 0"),
        ("byteorder", "little", "big", "not little-endian"),
    ],
)
def test_an_archive_that_is_wrong_is_refused(sample, tmp_path, entry, old, new, message):
    entries = entries_of(sample)
    (name,) = [name for name in entries if name.endswith(entry)]
    entries[name] = re.sub(old.encode(), new.encode(), entries[name])
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(rewritten(tmp_path / "wrong.pt2", entries))


def test_a_damaged_zip_is_refused(sample, tmp_path):
    whole = sample.read_bytes()
    weight = numbered(2, 3).numpy().tobytes()
    for contents, message in (
        (whole[:-200], "cut short"),
        (whole.replace(weight, weight[::-1]), "CRC"),
    ):
        (tmp_path / "damaged.pt2").write_bytes(contents)
        with pytest.raises(offramp.Error, match=message):
            offramp.explain(tmp_path / "damaged.pt2")


def test_pickles_are_refused_by_name(tmp_path):
    torch.save({"weight": numbered(2)}, tmp_path / "checkpoint.pt")
    with pytest.raises(offramp.Error, match="pickled checkpoint"):
        offramp.explain(tmp_path / "checkpoint.pt")
    model = module_of(lambda self, x: x + self.twin, twin=TwoTensor(numbered(2), numbered(2)))
    with pytest.raises(offramp.Error, match='"twin" is pickled'):
        offramp.explain(save(tmp_path, model, numbered(2)))


def test_random_damage_gives_an_error_or_a_graph(sample, tmp_path, full):
    def places(tree):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            if key not in ("metadata", "requires_grad", "device"):
                yield tree, key
                if isinstance(tree[key], dict | list):
                    yield from places(tree[key])

    entries = entries_of(sample)
    documents = [name for name in entries if name.endswith(("model.json", "weights_config.json"))]
    refused = 0
    for seed in range(20_000 if full else 300):
        choose = random.Random(seed).choice
        name = choose(documents)
        document = json.loads(entries[name])
        spots = list(places(document))
        tree, key = choose(spots)
        alike = [other[at] for other, at in spots if type(other[at]) is type(tree[key])]
        odd = choose([None, [], {}, "", -1, 0, 2**31, 2**63 - 1, -(2**63), 0.5])
        tree[key] = copy.deepcopy(choose([choose(alike), odd]))
        path = rewritten(tmp_path / "damaged.pt2", entries | {name: json.dumps(document)})
        try:
            assert "output" in _core.optimized_text(path, "{}")
        except offramp.Error:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(("number", "dtype"), [(34, np.uint32), (35, np.uint64)])
def test_unsigned_types_that_only_newer_versions_write(number, dtype, tmp_path):
    signed = {34: (4, torch.int32), 35: (5, torch.int64)}[number]
    path = save(tmp_path, lambda x: x.flip(0), torch.zeros(2, dtype=signed[1]))
    old, new = (f'"dtype": {x},'.encode() for x in (signed[0], number))
    entries = {name: contents.replace(old, new) for name, contents in entries_of(path).items()}
    x = np.array([1, np.iinfo(dtype).max], dtype)
    assert offramp.compile(rewritten(path, entries))(x).tolist() == x[::-1].tolist()
