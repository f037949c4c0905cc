"""The worker's and the parent's memory over a long sweep of tiny variants."""

import argparse
import tempfile
import threading
from pathlib import Path

import psutil

import paradnn
from paradnn.store.reader import read_folder


def main(count, device):
    grid = {"family": "fc", "layers": 3, "input_size": 16, "output_size": 4, "batch_size": 4}
    me, done = psutil.Process(), threading.Event()
    parent, workers = [], set()

    def watch():
        while not done.wait(1):
            parent.append(me.memory_info().rss)
            workers.update(child.pid for child in me.children())

    watcher = threading.Thread(target=watch)
    watcher.start()
    with tempfile.TemporaryDirectory() as folder:
        sweep = grid | {"nodes": range(8, 8 + count)}
        try:
            options = {"max_sampling": "20ms", "report": False, "quiet": True}
            paradnn.run(sweep, out=folder, device=device, **options)
        finally:
            done.set()
        (file,) = read_folder(Path(folder), [])
    records = [record for record in file.records if record.role == "variant"]
    worker = [record.conditions.series["memory_bytes"]["mean"] for record in records]
    print(f"{file.header.platform}: {len(records)} variants in {len(workers)} worker(s)")
    for name, sizes in (("worker", worker), ("parent", parent)):
        marks = (sizes[round(share * len(sizes))] / 1e6 for share in (0.1, 0.3, 0.5, 0.7, 0.95))
        print(f"{name}, MB at 10, 30, 50, 70 and 95%: {', '.join(f'{mark:.0f}' for mark in marks)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=1000)
    main(parser.parse_args().variants, "cpu")
