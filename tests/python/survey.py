"""Runs ONNX's node cases and counts the outcomes: python tests/python/survey.py --help"""

import argparse
import collections
import concurrent.futures
import multiprocessing
import re

import offramp
import offramp.onnx_backend
from support import checks, node_cases


def on_the_cpu(case, _driver=None):
    outputs = offramp.onnx_backend.run_model(case.model, case.inputs)
    checks.assert_same(outputs, case.outputs, **case.tolerances)
    return "passed"


def on_tensorrt(case, driver):
    case = case.with_constant_parameters()
    if not offramp.explain(case.model, **checks.TENSORRT).to_dict()["nodes"]:
        return "folded"
    # A GPU's exp, tanh and sums differ from NumPy's in the last places, which shows near zero.
    tolerances = case.tolerances | {"atol": max(case.tolerances["atol"], 1e-5)}
    checks.check_on_tensorrt(case.model, [case.feed()], [case.outputs], driver, **tolerances)
    return "passed"


def outcome(check, name, driver=None):
    """Returns passed, folded, refused or WRONG, and the message that goes with it."""
    try:
        return check(node_cases.all_cases()[name], driver), ""
    except offramp.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "WRONG", f"{type(error).__name__}: {error}"


def _survey_one(job):
    return job[1], *outcome(*job)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--tensorrt", metavar="DRIVER", nargs="?", const="python")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    check = on_tensorrt if arguments.tensorrt else on_the_cpu
    names = sorted(filter(re.compile(arguments.pattern).search, node_cases.all_cases()))
    jobs = [(check, name, arguments.tensorrt) for name in names]
    counts = collections.Counter()
    with concurrent.futures.ProcessPoolExecutor(
        arguments.jobs, multiprocessing.get_context("spawn")
    ) as pool:
        for name, verdict, message in pool.map(_survey_one, jobs):
            counts[verdict] += 1
            if message:
                print(f"{verdict} {name}: {' '.join(message.split())[:260]}", flush=True)
    print(
        f"{len(names)} cases:", ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())
    )
    return counts["WRONG"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
