"""Sends many requests at once to a model in Triton, and says how many runs they took.

    offramp export-triton model.ofr models
    tritonserver --model-repository models --http-address 127.0.0.1 \\
        --grpc-address 127.0.0.1 --metrics-address 127.0.0.1 &
    python examples/triton_client.py model

Every input holds ones, and each axis whose extent varies gets 1.
"""

import argparse

import numpy as np
from tritonclient import http, utils

REQUESTS = 32


def ones_for(name: str, datatype: str, shape: list[int]) -> http.InferInput:
    array = np.ones([abs(extent) for extent in shape], utils.triton_to_np_dtype(datatype))
    return http.InferInput(name, array.shape, datatype).set_data_from_numpy(array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--url", default="127.0.0.1:8000")
    arguments = parser.parse_args()

    with http.InferenceServerClient(arguments.url, concurrency=REQUESTS) as client:
        ports = client.get_model_metadata(arguments.model)
        inputs = [ones_for(**port) for port in ports["inputs"]]
        pending = [client.async_infer(arguments.model, inputs) for _ in range(REQUESTS)]
        results = [request.get_result() for request in pending]
        for port in ports["outputs"]:
            print(f"{port['name']}:", *results[0].as_numpy(port["name"]).flat[:8])
        (totals,) = client.get_inference_statistics(arguments.model)["model_stats"]
        print(f"So far, {totals['inference_count']} rows took {totals['execution_count']} runs.")


if __name__ == "__main__":
    main()
