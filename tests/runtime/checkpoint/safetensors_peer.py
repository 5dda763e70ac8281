"""Python's safetensors writes a file, reel loads it and saves it again, and Python reads that.

usage: safetensors_peer.py COPY_PROGRAM
"""

import subprocess
import sys
import tempfile

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

values = np.random.default_rng(1).normal(size=(2, 3, 5)) * 100
tensors = {name: values.astype(name) for name in ["f2", "f4", "f8", "i4", "i8", "i1", "u1"]}
tensors |= {"mask": values > 0, "scalar": np.array(2.5), 'größe "0"': np.zeros((0, 3), "f4")}

with tempfile.TemporaryDirectory() as folder:
    theirs, ours = f"{folder}/theirs.safetensors", f"{folder}/ours.safetensors"
    save_file(tensors | {"unknown": np.arange(3, dtype="u2")}, theirs, {"note": "größe\n"})
    subprocess.run([sys.argv[1], theirs, ours], check=True)
    with safe_open(ours, "np") as copy:
        assert copy.metadata()["note"] == "größe\n"
        assert copy.metadata()["reel.version"] == "1"
        assert sorted(copy.keys()) == sorted(tensors)
        for name, expected in tensors.items():
            np.testing.assert_array_equal(copy.get_tensor(name), expected, strict=True)
print(f"{len(tensors)} tensors came back unchanged")
