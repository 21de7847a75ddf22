"""The order in which a layer list is evaluated, conditionals and loops included."""

import itertools
from collections import ChainMap

import numpy as np


class Walk:
    """`kernels` has a method for each kind of layer that is not a conditional's or a loop's."""

    def __init__(self, layers, kernels):
        self.layers = layers
        self.kernels = kernels
        self.producers = {tensor: layer for layer in layers for tensor in layer["outputs"]}
        # The boundary layers of each conditional and loop, by the position of its first.
        self.boundaries = {}
        for position in range(len(layers)):
            if (first := self.first_of(position)) is not None:
                self.boundaries.setdefault(first, []).append(position)

    def first_of(self, position):
        kind, settings = self.layers[position]["kind"], self.layers[position]["settings"]
        if kind == "last_value":
            return self.first_of(settings["recurrence"])
        if kind == "condition" or settings.get("loop") == -1:
            return position
        return settings.get("loop", settings.get("condition"))

    def run(self, inputs, outputs):
        known = ChainMap(dict(enumerate(inputs)))
        # Going in order keeps the recursion shallow. Only the insides wait until they are needed.
        inside = {at for first, rest in self.boundaries.items() for at in range(first, rest[-1])}
        for position, layer in enumerate(self.layers):
            if position not in inside:
                self.values(layer["outputs"], known)
        return self.values(outputs, known)

    def values(self, tensors, known):
        for tensor in tensors:
            if tensor >= 0 and tensor not in known:
                known.update(self.evaluate(self.producers[tensor], known))
        return [known.get(tensor) for tensor in tensors]

    def evaluate(self, layer, known):
        """Returns tensors by number: the layer's outputs, and with a loop's those of the others."""
        kind, settings = layer["kind"], layer["settings"]
        assert kind != "recurrence", "a value left its loop without a loop output"
        if kind in ("last_value", "stacked_rows"):
            return self.loop(self.first_of(self.layers.index(layer)), known)
        if kind == "conditional_input":
            results = self.values(layer["inputs"], known)
        elif kind == "conditional_output":
            (condition,) = self.values(self.layers[settings["condition"]]["inputs"], known)
            assert (condition.dtype, condition.shape) == (bool, ())
            results = self.values([layer["inputs"][0 if condition else 1]], known)
        else:
            given = getattr(self.kernels, kind)(*self.values(layer["inputs"], known), **settings)
            results = given if isinstance(given, tuple) else [given]
        return dict(zip(layer["outputs"], map(np.asarray, results), strict=True))

    def loop(self, first, known):
        def of_kind(kind):
            layers = (self.layers[position] for position in self.boundaries[first])
            return [layer for layer in layers if layer["kind"] == kind]

        (limit,), ends, stacks = map(of_kind, ("trip_limit", "last_value", "stacked_rows"))
        recurrences = [self.layers[end["settings"]["recurrence"]] for end in ends]
        assert recurrences == of_kind("recurrence")
        states = self.values([layer["inputs"][0] for layer in recurrences], known)

        def iteration():
            held = zip(recurrences, states, strict=True)
            return known.new_child({layer["outputs"][0]: state for layer, state in held})

        rows = []
        for index in itertools.count():
            counted = limit["settings"]["limit"] == "count"
            inner = iteration()
            (bound,) = self.values(limit["inputs"], known if counted else inner)
            assert bound.shape == ()
            if not (index < bound if counted else bound):
                break
            rows.append(self.values([layer["inputs"][0] for layer in stacks], inner))
            following = self.values([layer["inputs"][0] for layer in ends], inner)
            assert [(x.dtype, x.shape) for x in following] == [(x.dtype, x.shape) for x in states]
            states = following

        results = {end["outputs"][0]: state for end, state in zip(ends, states, strict=True)}
        for at, layer in enumerate(stacks):
            assert self.values(layer["inputs"][1:], known) == [len(rows)]
            # With no iteration, one more is run for the rows' type.
            column = [row[at] for row in rows] or self.values(layer["inputs"][:1], iteration())
            results[layer["outputs"][0]] = np.stack(column)[: len(rows)]
        return results
