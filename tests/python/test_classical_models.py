"""The operators of ai.onnx.ml, in scikit-learn's models, against ONNX Runtime."""

import functools

import numpy as np
import onnx
import pytest
import skl2onnx
from sklearn import ensemble, impute, linear_model, neighbors, pipeline, preprocessing, svm

import offramp
from support import checks, models

TRAINING = models.floats(300, 6).round(1)
SIGNAL = TRAINING[:, 0] * TRAINING[:, 1] + TRAINING[:, 2]
TARGETS = {
    "numbers": SIGNAL,
    "pairs": np.stack([SIGNAL, TRAINING[:, 3]], 1),
    "two classes": np.where(SIGNAL > 0, 7, 3),
    "four classes": np.digitize(SIGNAL, [-1, 0, 1]) * 2,
}
SEEDED = {"random_state": 0}
ESTIMATORS = {
    "forest": (ensemble.RandomForestClassifier(9, **SEEDED), "four classes"),
    "forest of two classes": (ensemble.RandomForestClassifier(9, **SEEDED), "two classes"),
    "forest of pairs": (ensemble.ExtraTreesRegressor(5, **SEEDED), "pairs"),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=5, **SEEDED), "four classes"),
    "boosting of two": (
        ensemble.GradientBoostingClassifier(n_estimators=5, **SEEDED),
        "two classes",
    ),
    "boosted numbers": (ensemble.GradientBoostingRegressor(n_estimators=9, **SEEDED), "numbers"),
    "logistic": (linear_model.LogisticRegression(), "four classes"),
    "logistic of two": (linear_model.LogisticRegression(), "two classes"),
    "ridge": (linear_model.Ridge(), "pairs"),
    "linear svm": (svm.LinearSVC(), "four classes"),
    "svm": (svm.SVC(), "four classes"),
    "svm of two": (svm.SVC(kernel="poly"), "two classes"),
    "svm with odds": (svm.SVC(probability=True, **SEEDED), "four classes"),
    "svm of two with odds": (svm.SVC(kernel="linear", probability=True, **SEEDED), "two classes"),
    "svm for numbers": (svm.SVR(kernel="sigmoid"), "numbers"),
    "neighbours": (neighbors.KNeighborsRegressor(1), "numbers"),
    "prepared": (
        pipeline.make_pipeline(
            impute.SimpleImputer(),
            preprocessing.StandardScaler(),
            preprocessing.Normalizer(),
            linear_model.Ridge(),
        ),
        "numbers",
    ),
}


@functools.cache
def exported(name):
    estimator, target = ESTIMATORS[name]
    return skl2onnx.to_onnx(estimator.fit(TRAINING, TARGETS[target]), TRAINING[:1])


def expected_of(model, inputs):
    """A ZipMap gives a dict for each row, where Offramp gives the row."""
    return [
        np.float32([list(row.values()) for row in y]) if isinstance(y, list) else y
        for y in checks.onnx_runtime(model, inputs)
    ]


def results_of(options, model, inputs):
    return dict(offramp.compile(model, **options).run(inputs))


def check(model, inputs, backend="CPU"):
    results = checks.call_on(backend, results_of, model, inputs)
    checks.assert_same(results, expected_of(model, inputs))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator(name):
    check(exported(name), {"X": np.concatenate([TRAINING[:20], models.floats(40, 6)])})


@pytest.mark.parametrize("name", ["forest", "svm"])
def test_it_runs_on_the_gpu(name):
    inputs = {"X": models.floats(9, 6)}
    expected = expected_of(exported(name), inputs)
    checks.check_on_cuda(exported(name), [inputs], [expected])
    checks.check_on_tensorrt(exported(name), [inputs], [expected])


def test_a_forest_is_few_kernels(debug_log, capfd):
    offramp.compile(exported("forest of pairs"), **checks.CUDA, target="sm90", reproducible=True)
    assert 0 < capfd.readouterr().err.count("a step does") <= 6


def one_node(op, inputs, outputs=("y",), version=3, **attributes):
    node = onnx.helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attributes)
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in inputs.items()
    ]
    results = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
    opsets = [onnx.helper.make_opsetid("ai.onnx.ml", version), onnx.helper.make_opsetid("", 20)]
    graph = onnx.helper.make_graph([node], "test", declared, results)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


EDGES = np.float32(
    [[0, -0.0, 1], [np.nan, 2, -1], [np.inf, -np.inf, 0.5], [0, 0, 0], [2, np.nan, 1]]
)
FINITE = np.nan_to_num(EDGES, posinf=3, neginf=-3)
WHOLE = np.int64([[1, 5, -2], [0, 9, 5]])
NODES = [
    ("Binarizer", {"x": FINITE}, {"threshold": 0.5}),
    ("Scaler", {"x": WHOLE}, {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", {"x": FINITE}, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    (
        "Imputer",
        {"x": EDGES},
        {"imputed_value_floats": [7.0, 8, 9], "replaced_value_float": np.nan},
    ),
    ("Imputer", {"x": WHOLE}, {"imputed_value_int64s": [7], "replaced_value_int64": 5}),
    ("OneHotEncoder", {"x": WHOLE}, {"cats_int64s": [5, 0, 1]}),
    ("LabelEncoder", {"x": WHOLE}, {"keys_int64s": [5, -2, 3], "values_floats": [0.5, 1.5, 2.5]}),
    ("LabelEncoder", {"x": EDGES}, {"keys_floats": [2.0, np.nan, 0], "values_int64s": [4, 5, 6]}),
    ("ArrayFeatureExtractor", {"x": FINITE, "i": np.int64([[2], [0]])}, {}),
    ("FeatureVectorizer", {"x": FINITE, "z": -FINITE}, {"inputdimensions": [2, 4]}),
    (
        "LinearClassifier",
        {"x": FINITE},
        {"coefficients": [1.0, -1, 0], "intercepts": [0.5], "classlabels_ints": [3, 4]}
        | {"post_transform": "LOGISTIC", "outputs": ("y", "z")},
    ),
    *(
        (
            "LinearRegressor",
            {"x": FINITE},
            {"coefficients": [0.1, 0, 0, 0, 0.1, 0], "intercepts": [0.5, shift], "targets": 2}
            | {"post_transform": transform},
        )
        for transform, shift in [("PROBIT", 0.5), ("SOFTMAX", 0), ("LOGISTIC", 0)]
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_an_operator(op, inputs, attributes):
    check(one_node(op, inputs, version=4, **attributes), inputs)


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    model = one_node("OneHotEncoder", {"x": WHOLE}, cats_int64s=[5, 0, 1], zeros=0)
    with pytest.raises(offramp.Error, match="a category is unknown"):
        offramp.compile(model, **checks.CPU)(WHOLE)


def stumps(splits, votes="target", ids=None, weights=(1.0, -2.0)):
    """A tree of one split for each mode, feature, threshold and way of NaN."""
    trees = np.arange(len(splits))
    ids = trees.repeat(2) if ids is None else np.resize(ids, 2 * len(splits))

    def by_node(column, leaf):
        return [x for split in splits for x in (split[column], leaf, leaf)]

    return {
        "nodes_treeids": trees.repeat(3),
        "nodes_nodeids": [0, 1, 2] * len(splits),
        "nodes_modes": by_node(0, "LEAF"),
        "nodes_featureids": by_node(1, 0),
        "nodes_values": by_node(2, 0.0),
        "nodes_missing_value_tracks_true": by_node(3, 0),
        "nodes_truenodeids": [1, 0, 0] * len(splits),
        "nodes_falsenodeids": [2, 0, 0] * len(splits),
        f"{votes}_treeids": trees.repeat(2),
        f"{votes}_nodeids": [1, 2] * len(splits),
        f"{votes}_ids": ids,
        f"{votes}_weights": list(weights) * len(splits),
    }


SPLITS = [
    (f"BRANCH_{mode}", feature, threshold, nan_passes)
    for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
    for feature in (0, 1)
    for threshold in (0.0, 2.0, np.inf, -np.inf)
    for nan_passes in (0, 1)
]


@pytest.mark.parametrize(("backend", "dtype"), [("CPU", "f4"), ("CPU", "f8"), ("CUDA", "f4")])
def test_every_split_at_its_edges(backend, dtype):
    inputs = {"x": EDGES.astype(dtype)}
    model = one_node("TreeEnsembleRegressor", inputs, n_targets=len(SPLITS), **stumps(SPLITS))
    check(model, inputs, backend)


@pytest.mark.parametrize("function", ["AVERAGE", "MIN", "MAX"])
def test_votes_are_aggregated(function):
    settings = {"n_targets": 3, "aggregate_function": function, "base_values": [1.0, 2, 0]}
    trees = stumps(SPLITS[::19], ids=[0, 1, 1])
    check(one_node("TreeEnsembleRegressor", {"x": EDGES}, **settings, **trees), {"x": EDGES})


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("weights", [(0.3, -0.2), (0.3, 0.1)])
@pytest.mark.parametrize("base", [{}, {"base_values": [0.05]}])
def test_one_score_for_two_classes(base, weights, transform):
    trees = stumps(SPLITS[:10:8], "class", [0], weights)
    settings = {"classlabels_int64s": [4, 6], "post_transform": transform} | base | trees
    check(one_node("TreeEnsembleClassifier", {"x": EDGES}, ("y", "z"), **settings), {"x": EDGES})


def chain(length):
    """One tree, each of whose splits has a leaf on one side."""
    splits, leaves = list(range(length)), list(range(length, 2 * length + 1))
    return {
        "nodes_treeids": [0] * (2 * length + 1),
        "nodes_nodeids": splits + leaves,
        "nodes_modes": ["BRANCH_LEQ"] * length + ["LEAF"] * len(leaves),
        "nodes_featureids": [2] * (2 * length + 1),
        "nodes_values": np.linspace(-2, 6, 2 * length + 1),
        "nodes_truenodeids": leaves[:-1] + [0] * len(leaves),
        "nodes_falsenodeids": splits[1:] + leaves[-1:] + [0] * len(leaves),
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": np.float32(leaves),
        "n_targets": 1,
    }


def test_a_very_deep_tree_is_a_loop():
    check(one_node("TreeEnsembleRegressor", {"x": EDGES}, **chain(100)), {"x": EDGES})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": [1, 0, 0, 0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [1, 9, 0, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_featureids": [3] * 5}, "read the feature 3, but there are 3"),
        ({"target_ids": [0, 1, 0]}, "name the target 1"),
        ({"nodes_values": [0.0]}, "nodes_featureids has 5 entries, and needs 1"),
    ],
)
def test_a_broken_tree_is_refused(change, message):
    model = one_node("TreeEnsembleRegressor", {"x": EDGES}, **(chain(2) | change))
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(model, **checks.CPU)


def test_labels_that_are_strings_are_refused_with_a_hint():
    trees = stumps(SPLITS[:1], "class") | {"classlabels_strings": ["no", "yes"]}
    with pytest.raises(offramp.Error, match="train it on the numbers of the classes"):
        offramp.compile(one_node("TreeEnsembleClassifier", {"x": EDGES}, ("y", "z"), **trees))
