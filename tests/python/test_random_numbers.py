"""Random operators are judged by their distributions, and by their seed."""

import numpy as np
import pytest
import torch
from scipy import stats

import offramp
from support import checks, emulator, models, torch_archives

COUNT = 20_000
UNLIKELY = 1e-4
WEIGHTS = [0.0, 1.0, 3.0, 0.0, 4.0, 2.0, 0.0]

DRAWS = {
    "rand_like": (torch.rand_like, stats.uniform()),
    "rand in bfloat16": (lambda x: torch.rand(x.shape, dtype=torch.bfloat16) * 256 // 32, [1] * 8),
    "uniform_": (lambda x: x.clone().uniform_(-2, 6), stats.uniform(-2, 8)),
    "randn_like": (lambda x: x + torch.randn_like(x), stats.norm()),
    "randn in float64": (lambda x: torch.randn(x.shape, dtype=torch.float64), stats.norm()),
    "normal_": (lambda x: x.clone().normal_(1, 3), stats.norm(1, 3)),
    "normal": (lambda x: torch.normal(x + 2, x + 0.5), stats.norm(2, 0.5)),
    "log_normal_": (lambda x: x.clone().log_normal_(0, 0.5), stats.lognorm(0.5)),
    "exponential_": (lambda x: x.clone().exponential_(4), stats.expon(0, 0.25)),
    "cauchy_": (lambda x: x.clone().cauchy_(1, 2), stats.cauchy(1, 2)),
    "geometric_": (lambda x: x.clone().geometric_(0.5).clamp(max=3), [0, 2, 1, 1]),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.25), [3, 1]),
    "bernoulli_": (lambda x: x.clone().bernoulli_(), [1, 1]),
    "randint": (lambda x: torch.randint(-2, 3, x.shape) + 3, [0, 1, 1, 1, 1, 1]),
    "randperm": (lambda x: torch.randperm(len(x))[: COUNT // 2] // (COUNT // 4), [1] * 4),
    "multinomial": (
        lambda x: torch.multinomial(x[:7] + x.new_tensor(WEIGHTS), COUNT, True),
        WEIGHTS,
    ),
    "multinomial of rows": (
        lambda x: torch.multinomial(x[:, None] + x.new_tensor(WEIGHTS), 2)[:, 0],
        WEIGHTS,
    ),
}


def assert_drawn_from(law, numbers, name=""):
    """`law` is SciPy's, or the weights of 0, 1, 2 and so on."""
    numbers = np.asarray(numbers, float).ravel()
    if isinstance(law, list):
        counts, weights = np.bincount(numbers.astype(int), minlength=len(law)), np.array(law)
        assert len(counts) == len(law), name
        assert not counts[weights == 0].any(), name
        expected = weights[weights > 0] / weights.sum() * len(numbers)
        assert stats.chisquare(counts[weights > 0], expected).pvalue > UNLIKELY, name
    else:
        assert stats.kstest(numbers, law.cdf).pvalue > UNLIKELY, name


def draw_twice(options, model, inputs):
    program = offramp.compile(model, seed=0, **options)
    if options.get("backends", [""])[0] == "cuda":
        assert set(checks.backends_of(program.report)) == {"cuda"}
    return [list(program.run(inputs).values()) for _ in range(2)]


@checks.on_each_backend
def test_pytorchs_distributions(backend, tmp_path):
    def draw_all(x):
        return [draw(x).double() for draw, _ in DRAWS.values()]

    path = torch_archives.save(tmp_path, draw_all, torch.zeros(COUNT))
    port = offramp.compile(path, backends=["reference"]).inputs[0].name
    first, second = checks.call_on(backend, draw_twice, path, {port: np.zeros(COUNT, "f")})
    for (name, (_, law)), one, other in zip(DRAWS.items(), first, second, strict=True):
        assert_drawn_from(law, one, name)
        assert abs(stats.spearmanr(one, other).statistic) < 0.04, name
    assert abs(stats.spearmanr(first[0], first[2]).statistic) < 0.04


@checks.on_each_backend
def test_the_distributions_of_onnx_also_in_a_loop(backend):
    model = models.model(
        f"""(float[N] x, int64 turns) => (flat, bell, coins, picks, rows) {{
            flat = RandomUniform <shape = [{COUNT}], low = 1.0, high = 3.0> ()
            bell = RandomNormalLike <mean = 1.0, scale = 2.0> (x)
            coins = Bernoulli <dtype = 6> (x)
            picks = Multinomial <sample_size = {COUNT}> (logits)
            rows = Loop (turns, yes) <body = turn (int64 i, bool go) => (bool on, float[2] row) {{
                on = Identity (go)
                row = RandomNormal <shape = [2]> ()
            }}>
        }}""",
        yes=np.array(True),
        logits=np.float32([[np.log(x) if x else -np.inf for x in WEIGHTS]]),
    )
    inputs = {"x": np.full(COUNT, 0.75, "f"), "turns": np.array(100)}
    first, second = checks.call_on(backend, draw_twice, model, inputs)
    laws = [stats.uniform(1, 2), stats.norm(1, 2), [1, 3], WEIGHTS, stats.norm()]
    for law, numbers in zip(laws, first, strict=True):
        assert_drawn_from(law, numbers)
    assert len(np.unique([first[4], second[4]])) == 400


def noise(attributes=""):
    return models.model(f"(float[N] x) => (y) {{ y = RandomNormalLike {attributes} (x) }}")


def three_draws(runner):
    return [runner.run({"x": np.zeros(5, "f")})["y"].tolist() for _ in range(3)]


def test_a_seed_gives_one_sequence(tmp_path):
    program = offramp.compile(noise(), seed=7)
    program.save(tmp_path / "noise.ofr")
    context = program.context()
    draws = three_draws(context)
    context.reset()
    assert draws == three_draws(context) == three_draws(offramp.load(tmp_path / "noise.ofr"))
    assert len(np.unique([draws, three_draws(offramp.compile(noise(), seed=8))])) == 30


def test_without_a_seed_no_two_contexts_draw_alike():
    program = offramp.compile(noise())
    context = program.context()
    draws = [three_draws(program), three_draws(context), three_draws(offramp.compile(noise()))]
    context.reset()
    assert len({tuple(row) for rows in [*draws, three_draws(context)] for row in rows}) == 12


def test_the_seed_of_an_onnx_node_counts():
    first, again, other = (
        three_draws(offramp.compile(noise(f"<seed = {x}>"))) for x in (0.0, 0.0, 1.0)
    )
    assert first == again != other


def replayed(options):
    context = offramp.compile(noise(), seed=3, **options).context()
    y = emulator.on_the_gpu(np.zeros(5, "f"))
    context.bind({"x": emulator.on_the_gpu(np.zeros(5, "f"))}, {"y": y})
    return [emulator.on_the_host(context.run()["y"]) for _ in range(8)]


def test_a_cuda_graph_draws_afresh_and_as_the_cpu_does():
    on_cpu = offramp.compile(noise(), seed=3, **checks.CPU)
    expected = [*three_draws(on_cpu), *three_draws(on_cpu), *three_draws(on_cpu)][:8]
    np.testing.assert_allclose(checks.call_on("CUDA", replayed), expected, atol=1e-5)


def test_bad_probabilities_are_an_error():
    program = offramp.compile(
        torch_archives.module_of(lambda x: torch.multinomial(x, 1)), example_inputs=torch.ones(3)
    )
    for weights in ([1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, np.inf, 1]):
        with pytest.raises(offramp.Error, match="a probability is negative or not finite"):
            program(torch.tensor(weights, dtype=torch.float32))


@pytest.mark.parametrize("has_input", [True, False])
def test_torch_compile_follows_pytorchs_seed(has_input):
    reports = []
    x = torch.zeros(COUNT, device="cuda" if torch.cuda.is_available() else "cpu")
    function = torch.compile(
        lambda x: x + torch.randn_like(x) if has_input else torch.randn(COUNT, device=x.device),
        backend="offramp",
        options={"on_report": reports.append},
    )
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first)
    assert not torch.equal(second, first)
    assert_drawn_from(stats.norm(), first.cpu())
    assert "pytorch" not in checks.backends_of(*reports)


def test_dropout_in_training_mode_follows_it_too():
    function = torch.compile(lambda x: torch.dropout(x, 0.25, True), backend="offramp")
    draws = []
    for _ in range(2):
        torch.manual_seed(1)
        draws.append(function(torch.full([COUNT], 0.75)))
    assert torch.equal(*draws)
    assert_drawn_from([1, 3], draws[0].round())
