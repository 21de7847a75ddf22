"""Forests from scikit-learn beside ONNX Runtime, from arrays on the host to arrays on the host.

    python bench/forests.py [--trees 300] [--rows 1 1000 100000] [--options '{}']

The random forest grows its trees to their full depth, and boosting stops at 6 levels. ONNX Runtime
has these operators only on the CPU.
"""

import argparse
import json
from functools import partial

import numpy as np
import onnxruntime
import skl2onnx
from sklearn import datasets, ensemble

import offramp
from cpu import add_timing_arguments, milliseconds

FEATURES = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=300)
    parser.add_argument("--samples", type=int, default=10_000, help="to train on")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 1000, 100_000])
    parser.add_argument("--options", type=json.loads, default={}, help="of compile, as JSON")
    add_timing_arguments(parser)
    arguments = parser.parse_args()

    x, y = datasets.make_regression(arguments.samples, FEATURES, noise=10, random_state=0)
    settings = {"n_estimators": arguments.trees, "max_features": "sqrt", "random_state": 0}
    estimators = {
        "random forest": ensemble.RandomForestRegressor(**settings),
        "boosting": ensemble.GradientBoostingRegressor(**settings, max_depth=6),
    }
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = arguments.threads
    print("| Model | Rows | Offramp, ms | ONNX Runtime, ms | Relative error |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, estimator in estimators.items():
        model = skl2onnx.to_onnx(estimator.fit(x, y), x[:1].astype(np.float32))
        shapes = {"X": [(rows, FEATURES) for rows in (1, *[max(arguments.rows)] * 2)]}
        options = {"shapes": shapes, "threads": arguments.threads} | arguments.options
        program = offramp.compile(model, **options)
        session = onnxruntime.InferenceSession(model.SerializeToString(), threads)
        for rows in arguments.rows:
            inputs = {"X": np.random.default_rng(0).standard_normal((rows, FEATURES), np.float32)}
            got, expected = program(**inputs), session.run(None, inputs)[0]
            run = partial(session.run, None, inputs)
            ours, theirs = milliseconds([partial(program.run, inputs), run], arguments)
            error = np.abs(got - expected).max() / np.abs(expected).max()
            print(f"| {name} | {rows} | {ours:.3g} | {theirs:.3g} | {error:.1e} |")


if __name__ == "__main__":
    main()
