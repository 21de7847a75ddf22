"""Prints a model's text as it is made. First run: offramp serve distilbert/distilgpt2"""

import argparse
import json
import sys
import urllib.error
import urllib.request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The sea is")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v2/models/model")
    arguments = parser.parse_args()

    request = {"text_input": arguments.prompt, "parameters": {"max_new_tokens": 40}}
    try:
        events = urllib.request.urlopen(
            f"{arguments.url}/generate_stream", json.dumps(request).encode()
        )
    except urllib.error.HTTPError as refusal:
        sys.exit(json.load(refusal)["error"])
    for line in filter(bytes.strip, events):
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            sys.exit(event["error"])
        print(event["text_output"], end="", flush=True)
    print()


if __name__ == "__main__":
    main()
