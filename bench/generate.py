"""How fast a decoder generates, through Generator and beside its peers.

    python bench/generate.py [--models 1b 8b] [--precisions bf16 fp8 int4] [--batches 1 32]
                             [--parts decode arrivals prefill static inductor] [--layers N]
    python bench/generate.py --models 135m --precisions fp32 int8 int4 --parts decode llama.cpp

The models have the sizes of Llama 3.2 1B, Llama 3.1 8B and SmolLM2-135M, and seeded weights. They
run on the GPU if there is one. The parts are:

  decode     The time a token around position --length, sampling included. It is the difference
             between a long and a short call, over the steps that the long one has more.
  arrivals   The times between the tokens of 32 streams, each read by a Python thread, while
             prompts of --length tokens arrive one after another.
  prefill    The time for a call that reads a new prompt of 2,048 tokens, and makes one token.
  profile    Each kernel of a step alone, with a warm cache, at the sizes of decode and of prefill.
  static     A step of static_decoder.py through offramp.compile, at two capacities of its cache.
  inductor   decode and prefill with transformers, its static cache and torch.compile.
  llama.cpp  decode and prefill on the CPU, by llama-bench. It needs the package gguf, and a
             llama.cpp that was built for this CPU's vector instructions.
"""

import argparse
import collections
import itertools
import json
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers

import llama_cpp_peer
import offramp
from static_decoder import StaticDecoder

FIELDS = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
SIZES = {
    name: dict(zip([*FIELDS.split(), "vocab_size", "tie_word_embeddings"], sizes, strict=True))
    for name, sizes in {
        "135m": (30, 576, 1536, 9, 3, 49152, True),
        "1b": (16, 2048, 8192, 32, 8, 128256, True),
        "8b": (32, 4096, 14336, 32, 8, 128256, False),
    }.items()
}
PARTS = ["decode", "arrivals", "prefill", "profile", "static", "inductor", "llama.cpp"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
PROMPT = 2048
SHORT = 8
STREAMS = 32
CAPACITIES = (4096, 32768)
RANDOM = np.random.default_rng(0)

# Makes so many new tokens for each prompt.
Generate = Callable[[list[list[int]], int], object]


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


class Bench:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.name, self.arguments = name, arguments
        sizes = SIZES[name] | ({"num_hidden_layers": arguments.layers} if arguments.layers else {})
        self.config = transformers.LlamaConfig(
            **sizes, max_position_embeddings=8192, eos_token_id=None, pad_token_id=0
        )
        torch.manual_seed(0)
        with torch.device(DEVICE):
            self.model = transformers.AutoModelForCausalLM.from_config(self.config, dtype=DTYPE)
        self.model.eval().requires_grad_(False)

    def show(self, contender: str, figure: str, value: float) -> None:
        print(f"| {self.name} | {contender} | {figure} | {value:.3f} |", flush=True)

    def prompts(self, count: int, length: int) -> list[list[int]]:
        ids: list[list[int]] = RANDOM.integers(1, self.config.vocab_size, (count, length)).tolist()
        return ids

    def median_of(self, measure: Callable[[], float]) -> float:
        measure()
        return statistics.median(measure() for _ in range(self.arguments.repeats))

    def decode(self, contender: str, generate: Generate, batch: int) -> None:
        steps = self.arguments.steps
        prompts = self.prompts(batch, self.arguments.length - steps // 2)

        def measure() -> float:
            long = seconds_for(lambda: generate(prompts, SHORT + steps))
            return float(long - seconds_for(lambda: generate(prompts, SHORT))) / int(steps)

        self.show(contender, f"ms a token, batch {batch}", 1e3 * self.median_of(measure))

    def prefill(self, contender: str, generate: Generate) -> None:
        def measure() -> float:
            prompts = self.prompts(1, PROMPT)
            return seconds_for(lambda: generate(prompts, 1))

        for _ in range(3):
            measure()
        self.show(contender, f"ms for a prompt of {PROMPT}", 1e3 * self.median_of(measure))

    def arrivals(self, contender: str, generator: offramp.Generator) -> None:
        steps, length = 8 * self.arguments.steps, self.arguments.length
        prompts = self.prompts(STREAMS, max(length - steps // 2, 1))
        generator.generate(prompts, SHORT)
        has_ended = threading.Event()

        def read(prompt: list[int]) -> list[float]:
            times = [time.perf_counter() for _ in generator.stream(prompt, steps)]
            has_ended.set()
            return times

        with ThreadPoolExecutor(STREAMS) as pool:
            streams, arrived, took = pool.map(read, prompts), 0, 0.02
            # Most steps stay without a prompt, so the median is that of a plain step.
            while not has_ended.wait(2 * took):
                start = time.perf_counter()
                generator.generate(self.prompts(1, length), 1)
                arrived, took = arrived + 1, time.perf_counter() - start
        gaps = np.concatenate([np.diff(times) for times in streams])
        median, p99 = np.percentile(gaps, [50, 99])
        self.show(
            contender, f"ms between tokens, median, as {arrived} prompts arrive", 1e3 * median
        )
        self.show(contender, "p99 / median", p99 / median)
        self.show(contender, "ms between tokens, longest", 1e3 * gaps.max())

    def profile(self, generator: offramp.Generator, sequences: int, tokens: int) -> None:
        kernels = collections.defaultdict(list)
        length = max(self.arguments.length, tokens)
        for kernel, nodes, milliseconds in generator._core.profile(sequences, tokens, length):
            kinds = dict.fromkeys(name.rstrip("_0123456789") for name in nodes)
            kernels[kernel, " ".join(kinds)[:70]].append(1e3 * milliseconds)
        total = sum(map(sum, kernels.values()))
        print(f"\n{sequences} sequences of {tokens} tokens: {total:.0f} µs")
        for (kernel, names), times in kernels.items():
            print(f"{len(times):4} x {statistics.mean(times):7.1f} µs  {kernel}: {names}")

    def through_generator(self, precision: str) -> None:
        parts, contender = self.arguments.parts, f"Generator, {precision}"
        start = time.perf_counter()
        generator = offramp.Generator(
            self.model, 4096, precision=precision, **self.arguments.options
        )
        self.show(contender, "s to compile", time.perf_counter() - start)
        self.measure(contender, generator, parts)

    def measure(self, contender: str, generator: offramp.Generator, parts: list[str]) -> None:
        for batch in self.arguments.batches:
            if "decode" in parts:
                self.decode(contender, generator.generate, batch)
            if "profile" in parts:
                self.profile(generator, batch, 1)
        if "arrivals" in parts:
            self.arrivals(contender, generator)
        if "prefill" in parts:
            self.prefill(contender, generator.generate)
            if "profile" in parts:
                self.profile(generator, 1, PROMPT)

    def static(self, batch: int, capacity: int) -> None:
        with torch.device(DEVICE):
            module = StaticDecoder(self.config, batch, capacity).to(DTYPE).eval()
            inputs = {
                "tokens": torch.ones(batch, 1, dtype=torch.int64),
                "position": torch.tensor([self.arguments.length]),
            }
        program = offramp.compile(
            module, example_inputs=tuple(inputs.values()), **self.arguments.options
        )
        context = program.context(torch.cuda.current_stream() if DEVICE == "cuda" else None)
        context.bind(inputs, context.run(inputs))
        steps = range(self.arguments.steps)
        seconds = self.median_of(lambda: seconds_for(lambda: [context.run() for _ in steps]))
        figure = f"ms a token, batch {batch}"
        self.show(f"offramp.compile, capacity {capacity}", figure, 1e3 * seconds / len(steps))

    def inductor(self) -> None:
        def generate(prompts: list[list[int]], count: int) -> None:
            ids = torch.tensor(prompts, device=DEVICE)
            self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=count,
                cache_implementation="static",
                max_cache_len=self.arguments.length + self.arguments.steps + SHORT,
            )

        forward = torch.compile(self.model, mode="reduce-overhead", dynamic=False)

        def read(prompts: list[list[int]], _count: int) -> None:
            ids = torch.tensor(prompts, device=DEVICE)
            with torch.inference_mode():
                forward(ids, use_cache=False, logits_to_keep=1).logits.argmax(-1).tolist()

        for batch in self.arguments.batches:
            self.decode("transformers with Inductor", generate, batch)
        self.prefill("transformers with Inductor", read)

    def llama_cpp(self, precision: str) -> None:
        kind, token, prompt = llama_cpp_peer.measure(
            self.model, precision, self.arguments.length, self.arguments.steps, PROMPT
        )
        self.show(f"llama.cpp, {kind}", "ms a token, batch 1", token)
        self.show(f"llama.cpp, {kind}", f"ms for a prompt of {PROMPT}", prompt)

    def run(self) -> None:
        parts = self.arguments.parts
        for precision in self.arguments.precisions:
            if set(parts) & {"decode", "arrivals", "prefill", "profile"}:
                self.through_generator(precision)
            if "llama.cpp" in parts:
                self.llama_cpp(precision)
        if "static" in parts:
            for batch, capacity in itertools.product(self.arguments.batches[:1], CAPACITIES):
                self.static(batch, capacity)
        if "inductor" in parts:
            self.inductor()


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=list(SIZES), default=["1b", "8b"])
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp8", "int4"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    default_parts = ["decode", "arrivals", "prefill", "static", "inductor"]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=default_parts)
    parser.add_argument("--length", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick look")
    parser.add_argument("--options", type=json.loads, default={}, help="of Offramp, as JSON")
    return parser.parse_args(words)


def main() -> None:
    arguments = parse()
    print("| Sizes of | Contender | Figure | Value |\n" + "| --- " * 4 + "|")
    for name in arguments.models:
        Bench(name, arguments).run()


if __name__ == "__main__":
    main()
