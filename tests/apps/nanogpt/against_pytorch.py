"""Runs the comparisons with PyTorch and transformers that the named modules beside it hold.

usage: against_pytorch.py MODULE...

real_gpt2 needs openai-community/gpt2 in the Hugging Face cache, or REEL_TEST_DOWNLOAD=1 to fetch
it. Exit status 77 means skipped, which is settled before the slow imports.
"""

import importlib
import os
import sys
import unittest

from huggingface_hub import try_to_load_from_cache

SKIPPED = 77
GPT2 = "openai-community/gpt2"


def has_gpt2():
    files = ("config.json", "model.safetensors", "tokenizer_config.json")
    return os.environ.get("REEL_TEST_DOWNLOAD") or all(
        isinstance(try_to_load_from_cache(GPT2, file), str) for file in files
    )


def main(names):
    if not names:
        return __doc__
    if "real_gpt2" in names and not has_gpt2():
        print(f"skipped: needs data, {GPT2}: REEL_TEST_DOWNLOAD=1 fetches it")
        return SKIPPED
    modules = map(importlib.import_module, names)
    tests = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
    return 0 if unittest.TextTestRunner(verbosity=2).run(tests).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
