"""Runs ONNX's node cases, PyTorch's OpInfo samples, or random graphs or modules, and counts the
outcomes."""

import argparse
import collections
import functools
import multiprocessing
import queue
import re
from concurrent.futures import ThreadPoolExecutor

import offramp
from support import emulator, module_verdicts, node_cases, opinfo, opinfo_verdicts, verdicts

PROCESSES = multiprocessing.get_context("spawn")
SECONDS_FOR_A_CASE = 120
ON_CUDA = (verdicts.node_case_on_cuda, verdicts.random_graph_on_cuda, module_verdicts.on_cuda)


def serve(pipe, check, driver):
    offramp.set_log_level("error")
    if check in ON_CUDA:
        emulator.ensure_gpu()
    for subject in iter(pipe.recv, None):
        try:
            pipe.send((check(subject, driver), ""))
        except offramp.Error as error:
            faulted = re.search("emulator: |CUDA error|NVRTC failed", str(error))
            pipe.send(({"CRASHED" if faulted else "refused": 1}, str(error)))
        except opinfo.NotExportedError as error:
            pipe.send(({"not exported": 1}, str(error)))
        except Exception as error:
            pipe.send(({"WRONG": 1}, f"{type(error).__name__}: {error}"))


class Worker:
    """A process that is replaced when it dies, hangs, or may have spoilt its CUDA context."""

    def __init__(self, check, driver):
        self.arguments = (check, driver)
        self.process = None

    def judge(self, subject):
        if self.process is None:
            self.pipe, theirs = PROCESSES.Pipe()
            self.process = PROCESSES.Process(
                target=serve, args=(theirs, *self.arguments), daemon=True
            )
            self.process.start()
            theirs.close()
        self.pipe.send(subject)
        try:
            if self.pipe.poll(SECONDS_FOR_A_CASE):
                counts, message = self.pipe.recv()
            else:
                counts, message = {"CRASHED": 1}, "it hung"
        except (EOFError, OSError):
            counts, message = {"CRASHED": 1}, "its process died"
        if "CRASHED" in counts or ("cuda" in message.lower() and "cuda: " not in message):
            self.process.kill()
            self.process = None
        return counts, message

    def stop(self):
        if self.process is not None:
            self.pipe.send(None)
            self.process.join()


def survey(check, subjects, driver, jobs):
    workers = queue.SimpleQueue()
    for _ in range(jobs):
        workers.put(Worker(check, driver))

    def judge(subject):
        worker = workers.get()
        counts, message = worker.judge(subject)
        workers.put(worker)
        if message:
            print(f"{next(iter(counts))} {subject}: {' '.join(message.split())[:400]}", flush=True)
        return collections.Counter(counts)

    with ThreadPoolExecutor(jobs) as pool:
        counts = sum(pool.map(judge, subjects), collections.Counter())
    while not workers.empty():
        workers.get().stop()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--random", metavar="COUNT", type=int, help="random graphs, by seed")
    parser.add_argument("--modules", metavar="COUNT", type=int, help="random PyTorch modules")
    parser.add_argument("--first", metavar="SEED", type=int, default=0, help="of the random ones")
    parser.add_argument("--opinfo", action="store_true", help="PyTorch's OpInfo entries")
    parser.add_argument(
        "--samples", metavar="COUNT", type=int, help="of each entry and type; by default, all"
    )
    parser.add_argument("--tensorrt", metavar="DRIVER", nargs="?", const="python")
    parser.add_argument("--cuda", action="store_true", help="on the GPU, or on an emulated one")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.cuda and (arguments.opinfo or arguments.tensorrt):
        parser.error("--cuda goes with neither --opinfo nor --tensorrt")
    if arguments.random:
        check = verdicts.random_graph_on_cuda if arguments.cuda else verdicts.random_graph
        subjects = range(arguments.first, arguments.first + arguments.random)
    elif arguments.modules:
        check = module_verdicts.on_cuda if arguments.cuda else module_verdicts.judge
        subjects = range(arguments.first, arguments.first + arguments.modules)
    elif arguments.opinfo:
        check = functools.partial(opinfo_verdicts.entry, limit=arguments.samples)
        subjects = list(opinfo.entries())
    elif arguments.cuda:
        check, subjects = verdicts.node_case_on_cuda, sorted(node_cases.all_cases())
    elif arguments.tensorrt:
        check, subjects = verdicts.node_case_on_tensorrt, sorted(node_cases.all_cases())
    else:
        check, subjects = verdicts.node_case_on_the_cpu, sorted(node_cases.all_cases())
    subjects = [subject for subject in subjects if re.search(arguments.pattern, str(subject))]
    counts = survey(check, subjects, arguments.tensorrt, arguments.jobs)
    print(f"{len(subjects)} cases:", ", ".join(f"{n} {kind}" for kind, n in counts.most_common()))
    return counts["WRONG"] + counts["CRASHED"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
