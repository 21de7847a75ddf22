"""Rewrites an .ofr file, going only by docs/file-format.md, as if another machine had made it."""

import ctypes
import json
import struct

HEADER = struct.Struct("<8sQQQ")


def _checksum(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return function(data, ctypes.c_size_t(len(data)))


def _padded(data):
    return data + bytes(-len(data) % 64)


def read(path):
    """The manifest and the data."""
    contents = path.read_bytes()
    head = contents[: HEADER.size + HEADER.unpack_from(contents)[2]]
    return json.loads(head[HEADER.size :]), contents[len(_padded(head)) :]


def write(path, manifest, data, version=2):
    text = json.dumps(manifest).encode()
    head = HEADER.pack(b"\x89OFFRAMP", version, len(text), _checksum(text)) + text
    path.write_bytes(_padded(head) + data)


def _appended(data, contents):
    """The data with one more blob, and its entry."""
    data = _padded(data)
    return data + contents, {
        "offset": len(data),
        "size": len(contents),
        "hash": _checksum(contents),
    }


def replace_graph(path, text):
    """By one with no constants, for an operator that no importer makes."""
    manifest, data = read(path)
    data, blob = _appended(data, text.encode())
    write(path, manifest | {"graph": blob, "constants": [], "artifacts": {}}, data)


def edit_regions(source, destination, drop=False, **changes):
    """Changes fields in the header of each region, or drops the regions."""
    manifest, data = read(source)
    for key in [key for key in manifest["artifacts"] if key.startswith("region/")]:
        blob = manifest["artifacts"][key][0]
        header = json.dumps(json.loads(data[blob["offset"] :][: blob["size"]]) | changes).encode()
        data, manifest["artifacts"][key][0] = _appended(data, header)
        if drop:
            del manifest["artifacts"][key]
    write(destination, manifest, data)


def write_graph(path, text, options):
    """A program that has only a graph, with no constants in blobs."""
    data = text.encode()
    graph = {"offset": 0, "size": len(data), "hash": _checksum(data)}
    write(path, {"options": options, "graph": graph, "constants": [], "artifacts": {}}, data)
