"""All the work on one model, in a process of its own. It prints a line of JSON for each result."""

import json
import os
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from peers.card import Card

from zoo.check import Result, check, check_plan, export, run_reel
from zoo.models import Task, build


def report(name: str, kind: str, result: Result) -> None:
    print(json.dumps({**result, "workload": name, "kind": kind}), flush=True)


def time_both(name: str, task: Task, path: Path, args: Namespace, card: Card) -> None:
    from zoo import peer

    with card.shared():
        peer.move_to_gpu(task)

    def time_reel() -> None:
        ours = helper.submit(
            run_reel, args.reel, "bench", path, "--device", "cuda", "--steps", args.steps
        )
        try:
            report(name, "reel", ours.result())
        except RuntimeError as failure:
            report(name, "failure", {"message": str(failure)})

    # A thread that starts now keeps its priority, and reel's process inherits that.
    with ThreadPoolExecutor(1) as helper:
        helper.submit(int).result()
        # The models finish compiling one after another, so that the card is never idle.
        os.nice(args.niceness)
        report(name, "pytorch", peer.time_peer(task, args.steps, card, time_reel))
    card.end_turn()


def main() -> None:
    args = Namespace(**json.loads(sys.argv[1]))
    torch.set_num_threads(1)
    card = Card()
    if args.check:
        with card.shared():
            report(args.name, "losses", check(args.name, Path(args.folder), args.reel, args.device))
    if not args.plan and not args.time:
        return
    task = build(args.name, small=False)
    path = export(task, Path(args.folder) / f"{args.name}.pt2")
    if args.plan:
        report(args.name, "plan", check_plan(path, args.reel))
    if args.time:
        time_both(args.name, task, path, args, card)
    path.unlink()


if __name__ == "__main__":
    main()
