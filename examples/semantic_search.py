"""Finds the sentence that answers each question, with the pretrained all-MiniLM-L6-v2."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import offramp

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough and let it rise overnight before baking.",
    "The striker scored twice in the second half.",
    "Take exit 12 and follow the signs to the terminal.",
    "Jupiter has more mass than all the other planets together.",
    "Restart the router if the connection keeps dropping.",
]
QUESTIONS = ["How do I make bread?", "Which way to the airport?", "Why is my internet unstable?"]


def compile_and_report(model: Path) -> offramp.Program:
    program = offramp.compile(model)
    report = program.report.to_dict()
    if report["backends"][0] == "tensorrt":
        print(f"{program.report}\n\nIt runs on the GPU: {report['device']}.")
        return program
    print("TensorRT cannot run here, so the engine is built for an RTX 40 series GPU.")
    print(offramp.compile(model, target="sm89").report)
    print(f"\nHere it runs on the CPU, because {report['unavailable'][0]['reason']}.")
    return program


def embed(program: offramp.Program, tokenizer: Tokenizer, texts: list[str]) -> NDArray[np.float64]:
    """The mean of each text's token vectors, with length 1."""
    encoded = [tokenizer.encode(text) for text in texts]
    ids = np.zeros((len(texts), max(len(text.ids) for text in encoded)), np.int64)
    mask = np.zeros_like(ids)
    for row, text in enumerate(encoded):
        ids[row, : len(text.ids)] = text.ids
        mask[row, : len(text.ids)] = text.attention_mask
    tokens = program(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    sums = (tokens * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    questions = parser.parse_args().questions

    program = compile_and_report(Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    similarities = embed(program, tokenizer, questions) @ embed(program, tokenizer, SENTENCES).T
    for question, scores in zip(questions, similarities, strict=True):
        print(f"\n{question}\n  {scores.max():.2f}  {SENTENCES[scores.argmax()]}")


if __name__ == "__main__":
    main()
