"""Offramp's C API as another language sees it: through declarations that are read from c.h."""

import re
from pathlib import Path

import cffi
import numpy as np

from offramp import _core
from support import emulator

HEADER = (Path(__file__).parents[3] / "include/offramp/c.h").read_text()

ffi = cffi.FFI()
ffi.cdef(re.sub(r"#ifdef.*?#endif|#[^\n]*", "", HEADER, flags=re.DOTALL))
lib = ffi.dlopen(str(Path(_core.__file__).parent / "libofframp.so"))
NULL = ffi.NULL


class CError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def text(pointer):
    return ffi.string(pointer).decode()


def call(name, *arguments):
    error = ffi.new("char**")
    encoded = [str(x).encode() if isinstance(x, str | Path) else x for x in arguments]
    status = getattr(lib, f"offramp_{name}")(*encoded, error)
    assert (status == lib.OFFRAMP_OK) == (error[0] == NULL)
    if status != lib.OFFRAMP_OK:
        raise CError(status, text(ffi.gc(error[0], lib.offramp_string_release)))


def get(name, *arguments):
    """Calls a function whose last argument but the error is the place for its result."""
    place = ffi.new(ffi.typeof(getattr(lib, f"offramp_{name}")).args[-2])
    call(name, *arguments, place)
    return place[0]


def make(name, *arguments):
    """As `get`, for a result that must be released."""
    handle = get(name, *arguments)
    kind = re.sub(r"(?<=.)([A-Z])", r"_\1", ffi.typeof(handle).item.cname).lower()
    return ffi.gc(handle, getattr(lib, f"{'offramp_string' if kind == 'char' else kind}_release"))


def options(**values):
    made = make("options_create")
    for name, value in values.items():
        call("options_set", made, name, ",".join(value) if isinstance(value, list) else value)
    return made


def compiled(model, **values):
    contents = model.SerializeToString()
    return make("compile_bytes", contents, len(contents), options(**values))


class Views:
    """An array of OfframpTensor, with all that it points to."""

    def __init__(self, arrays, on_gpu=False):
        self.array = ffi.new("OfframpTensor[]", len(arrays))
        self.arguments = self.array, len(arrays)
        self._kept = []
        for view, (name, array) in zip(self.array, arrays.items(), strict=True):
            memory = emulator.on_the_gpu(array) if on_gpu else array
            parts = ffi.new("char[]", name.encode()), ffi.new("int64_t[]", array.shape)
            self._kept += [memory, parts]
            view.name, view.shape = parts
            view.dtype = getattr(lib, f"OFFRAMP_{array.dtype.name.upper()}")
            view.device = lib.OFFRAMP_GPU if on_gpu else lib.OFFRAMP_HOST
            view.rank, view.bytes = array.ndim, array.nbytes
            view.data = ffi.cast("void*", _address_of(memory))


def _address_of(memory):
    if hasattr(memory, "data_ptr"):
        return memory.data_ptr()
    return getattr(memory, "array", memory).ctypes.data


def empty_like(view):
    names = ("bool", "int32", "int64", "float32")
    (dtype,) = (name for name in names if getattr(lib, f"OFFRAMP_{name.upper()}") == view.dtype)
    return np.empty(list(view.shape[0 : view.rank]) if view.rank else [], dtype)


def copied(views, count, context):
    """The names and the values of an array of OfframpTensor, wherever their memory is."""
    pairs = [(text(views[index].name), empty_like(views[index])) for index in range(count)]
    for index, (_, array) in enumerate(pairs):
        view, to = views[index], ffi.cast("void*", array.ctypes.data)
        assert view.bytes == array.nbytes
        if view.device == lib.OFFRAMP_HOST:
            ffi.memmove(to, view.data, view.bytes)
        else:
            call("context_copy", context, to, lib.OFFRAMP_HOST, view.data, view.device, view.bytes)
    return pairs


def contents(tensors, context=None):
    views, count = ffi.new("OfframpTensor**"), ffi.new("size_t*")
    call("tensors_view", tensors, views, count)
    return copied(views[0], count[0], context)


def run(context, inputs, on_gpu=False):
    views = Views(inputs, on_gpu)
    return dict(contents(make("context_run", context, *views.arguments), context))


def run_many(context, requests):
    """Takes Views. Gives for each how many shared its run, and its outputs or its error."""
    answers = {}

    @ffi.callback("OfframpReply")
    def reply(_, answer):
        assert answer.request not in answers
        if answer.status == lib.OFFRAMP_OK:
            result = dict(copied(answer.outputs, answer.output_count, context))
        else:
            result = CError(answer.status, text(answer.error))
        answers[answer.request] = answer.merged, result

    array = ffi.new("OfframpRequest[]", [views.arguments for views in requests])
    call("context_run_many", context, array, len(requests), reply, NULL)
    return [answers[index] for index in range(len(requests))]
