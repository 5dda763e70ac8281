"""OpenAI's GPT-2 against transformers. It fine-tunes on REEL_TEST_TEXT, or else on the licence."""

import os
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import InFolder, greedy, mixed_text, nanogpt, our_logits
from reference_training import adamw, logged_losses, train

GPT2 = "openai-community/gpt2"


class Gpt2(InFolder):
    PROMPT = "The tape is replayed as one graph, and"

    @classmethod
    def setUpClass(cls):
        offline = not os.environ.get("REEL_TEST_DOWNLOAD")
        cls.tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, local_files_only=offline)
        cls.model = transformers.GPT2LMHeadModel.from_pretrained(GPT2, local_files_only=offline)
        os.environ["HF_HUB_OFFLINE"] = "1"  # so that nanogpt reads the same commit
        cls.ids = cls.tokenizer(cls.PROMPT)["input_ids"]
        cls.logits = cls.model(torch.tensor([cls.ids])).logits[0].detach()
        cls.greedy_text = cls.tokenizer.decode(greedy(cls.model, cls.ids, 24))

    def test_logits(self):
        self.assert_near("logits", our_logits("gpt2", self.ids, "default"), self.logits, 1e-3)

    def test_greedy_text(self):
        sampled = nanogpt(
            "sample",
            "--device=cpu",
            "--init_from=gpt2",
            f"--start={self.PROMPT}",
            "--temperature=0",
            "--num_samples=1",
            "--max_new_tokens=24",
        )
        self.assertEqual(sampled, self.greedy_text + "\n---------------\n")

    def test_token_ids(self):
        text = mixed_text(1_200_000)
        Path("mixed.txt").write_text(text)
        nanogpt("prepare", "mixed.txt", "--tokenizer=gpt2")
        cut = int(len(text) * 0.9)
        for name, part in (("train.bin", text[:cut]), ("val.bin", text[cut:])):
            expected = self.tokenizer(part, split_special_tokens=True)["input_ids"]
            np.testing.assert_array_equal(np.fromfile(name, dtype=np.uint16), expected)

    def test_export(self):
        nanogpt("export", "exported", "--init_from=gpt2")
        exported = transformers.AutoModelForCausalLM.from_pretrained("exported")
        ids = transformers.AutoTokenizer.from_pretrained("exported")(self.PROMPT)["input_ids"]
        self.assert_near("exported logits", exported(torch.tensor([ids])).logits[0], self.logits, 0)

    def test_fine_tuning(self):
        Path("licence.txt").write_text((Path(__file__).parents[3] / "LICENSE").read_text() * 3)
        nanogpt(
            "train",
            "--device=cpu",
            "--init_from=gpt2",
            "--block_size=32",
            "--batch_size=2",
            f"--dataset={os.environ.get('REEL_TEST_TEXT', 'licence.txt')}",
            "--max_iters=4",
            "--gradient_accumulation_steps=1",
            "--learning_rate=1e-4",
            "--decay_lr=False",
            "--eval_iters=1",
        )
        tokens = np.fromfile("out/data/train.bin", dtype=np.uint16)
        optimizer = adamw(list(self.model.parameters()))
        expected = train(self.model, optimizer, tokens, [1e-4] * 5, rows=2, length=32)
        self.assert_near("fine-tuning losses", logged_losses("out"), expected, 1e-3)
