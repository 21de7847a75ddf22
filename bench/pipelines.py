"""What `offramp.optimize` gives whole pipelines, end to end, beside Inductor.

    python bench/pipelines.py [--parts generate diffusion sentences] [--model 1b] [--tiny]

All weights are seeded but those of the sentence model. It runs on the GPU if there is one.

  generate   128 new tokens after 128, at batch 1: by the optimized model's generate, by Generator,
             and by transformers' own compiled static cache.
  diffusion  One image of 512 x 512 in 20 steps with guidance, at Stable Diffusion 1.5's sizes. Then
             the same with a LoRA, and what a swap adds: unloading one, loading another of
             another rank, and whatever the next image takes longer.
  sentences  Calls of all-MiniLM-L6-v2's encode, each on 1 to 32 sentences of 4 to 60 words.
"""

import argparse
import copy
import functools
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer

import offramp
from diffusion import draw, stable_diffusion, write_lora
from generate import DEVICE, DTYPE, SIZES, seconds_for

PARTS = ["generate", "diffusion", "sentences"]
HALF = torch.float16 if DEVICE == "cuda" else torch.float32
WORDS = ["the", "a", "sea", "river", "runs", "under", "bright", "morning", "people", "build"]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.tiny = arguments, arguments.tiny

    def show(self, part: str, contender: str, seconds: float) -> None:
        print(f"| {part} | {contender} | {1e3 * seconds:.2f} |", flush=True)

    def measure(self, part: str, contender: str, work: Callable[[], object]) -> float:
        """Inductor records its CUDA graphs in the second and the third call."""
        for _ in range(1 if self.tiny else 3):
            work()
        seconds = statistics.median(seconds_for(work) for _ in range(self.arguments.repeats))
        self.show(part, contender, seconds)
        return seconds

    def generate(self) -> None:
        sizes = SIZES[self.arguments.model]
        sizes = sizes | ({"num_hidden_layers": 1, "vocab_size": 256} if self.tiny else {})
        config = transformers.LlamaConfig(**sizes, eos_token_id=None, pad_token_id=0)
        with torch.device(DEVICE):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=DTYPE).eval()
        count = 4 if self.tiny else 128

        def prompt() -> Any:
            """A new one each time, since Generator would reuse its pages."""
            return torch.randint(1, config.vocab_size, (1, count), device=DEVICE)

        def call(**settings: Any) -> object:
            return model.generate(prompt(), max_new_tokens=count, **settings).tolist()

        if self.arguments.inductor:
            static = functools.partial(call, cache_implementation="static")
            self.measure("generate", "transformers' compiled static cache", static)
        generator = offramp.Generator(model)
        self.measure("generate", "Generator", lambda: generator.generate(prompt(), count))
        offramp.optimize(model)
        self.measure("generate", "optimize", call)

    def diffusion(self) -> None:
        pipeline = stable_diffusion(tiny=self.tiny).to(DEVICE, HALF)
        steps = 2 if self.tiny else 20
        if self.arguments.inductor:
            peer = copy.deepcopy(pipeline)
            for part in peer.unet, peer.vae.decoder, peer.text_encoder:
                part.to(memory_format=torch.channels_last).compile(mode="reduce-overhead")
            self.measure("diffusion", "Inductor", functools.partial(draw, peer, steps))
        image = functools.partial(draw, offramp.optimize(pipeline), steps)
        self.measure("diffusion", "optimize", image)

        with tempfile.TemporaryDirectory() as scratch:
            first, second = Path(scratch, "first"), Path(scratch, "second")
            write_lora(pipeline.unet, first, 4)
            write_lora(pipeline.unet, second, 16)
            pipeline.load_lora_weights(first)
            steady = self.measure("diffusion", "optimize, with a LoRA", image)

            def swap() -> None:
                pipeline.unload_lora_weights()
                pipeline.load_lora_weights(second)
                image()

            self.show("diffusion", "optimize, a swap of the LoRA", seconds_for(swap) - steady)

    def sentences(self) -> None:
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=DEVICE)
        model.to(HALF)
        draws = random.Random(0)
        stream = [
            [" ".join(draws.choices(WORDS, k=draws.randint(4, 60))) for _ in range(count)]
            for count in ([2, 3] if self.tiny else draws.choices(range(1, 33), k=200))
        ]

        def embed(encoder: Any) -> None:
            for batch in stream:
                encoder.encode(batch)

        part = f"sentences, {len(stream)} calls"
        if self.arguments.inductor:
            peer = copy.deepcopy(model)
            peer.compile(dynamic=True)
            self.measure(part, "Inductor", functools.partial(embed, peer))
        self.measure(part, "optimize", functools.partial(embed, offramp.optimize(model)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", choices=SIZES, default="1b")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--inductor", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    arguments = parser.parse_args()
    print("| Work | By | ms |\n| --- | --- | --- |")
    for part in arguments.parts:
        getattr(Bench(arguments), part)()


if __name__ == "__main__":
    main()
