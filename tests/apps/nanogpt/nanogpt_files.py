"""nanoGPT's checkpoints and token files. Only files are at issue, so runs are interpreted."""

import math
import pickle
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import EAGER, InFolder, complaints, greedy, nanogpt
from reference_training import adamw, logged_losses, train


class Checkpoints(InFolder):
    """A small character model in a nanoGPT checkout's layout."""

    def setUp(self):
        super().setUp()
        text = "Él dijo: the quick brown fox jumps over a lazy dog.\n" * 40
        self.letters = sorted(set(text))
        self.tokens = np.array([self.letters.index(letter) for letter in text], dtype=np.uint16)
        self.meta = {
            "vocab_size": len(self.letters),
            "itos": dict(enumerate(self.letters)),
            "stoi": {letter: index for index, letter in enumerate(self.letters)},
        }
        Path("data/rhyme").mkdir(parents=True)
        Path("data/rhyme/input.txt").write_text(text)
        self.tokens, validation = np.split(self.tokens, [int(len(text) * 0.9)])
        self.tokens.tofile("data/rhyme/train.bin")
        validation.tofile("data/rhyme/val.bin")
        Path("data/rhyme/meta.pkl").write_bytes(pickle.dumps(self.meta))

    def small_model(self, bias, tied=True):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=len(self.letters),
            n_positions=16,
            n_embd=32,
            n_layer=2,
            n_head=2,
            activation_function="gelu",
            bos_token_id=None,
            eos_token_id=None,
            tie_word_embeddings=tied,
        )
        model = transformers.GPT2LMHeadModel(config).eval()
        for name, parameter in model.named_parameters():
            parameter.requires_grad = bias or not name.endswith(".bias")
        return model

    def save_as_nanogpt(self, model, optimizer, iteration, bias, prefix):
        """nanoGPT's linear layers hold the transpose of transformers' weights."""

        def turned(name, value):
            return value.detach().t() if ".c_" in name and value.dim() == 2 else value.detach()

        names = {p: name for name, p in model.named_parameters() if p.requires_grad}
        weights = {prefix + name: turned(name, p) for p, name in names.items()}
        weights.setdefault(prefix + "lm_head.weight", weights[prefix + "transformer.wte.weight"])
        saved = optimizer.state_dict()
        ordered = [p for group in optimizer.param_groups for p in group["params"]]
        saved["state"] = {
            index: {key: turned(names[p], value) for key, value in optimizer.state[p].items()}
            for index, p in enumerate(ordered)
        }
        sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "block_size": 16}
        checkpoint = {
            "model": weights,
            "optimizer": saved,
            "model_args": {**sizes, "bias": bias, "vocab_size": len(self.letters), "dropout": 0.0},
            "iter_num": iteration,
            "best_val_loss": torch.tensor(2.5),
            "config": {"dataset": "rhyme", "learning_rate": 1e-2},
        }
        Path("out").mkdir()
        torch.save(checkpoint, "out/ckpt.pt")

    def check_ckpt_pt(self, bias, prefix, tied):
        rates = [1e-2 * (i + 1) / 6 for i in range(5)]
        rates += [1e-3 + 4.5e-3 * (1 + math.cos(math.pi * i / 55)) for i in range(41)]
        sizes = {"rows": 4, "length": 16, "micro_steps": 2}
        model = self.small_model(bias, tied)
        optimizer = adamw([p for p in model.parameters() if p.requires_grad], (0.8, 0.99), 0.5)
        train(model, optimizer, self.tokens, rates[:40], **sizes)
        self.save_as_nanogpt(model, optimizer, 40, bias, prefix)

        prompt = [self.letters.index(letter) for letter in "Él d"]
        expected = "".join(self.letters[i] for i in greedy(model, prompt, 40))
        sampled = nanogpt(
            "sample",
            "--device=cpu",
            EAGER,
            "--start=Él d",
            "--top_k=1",
            "--num_samples=1",
            "--max_new_tokens=40",
        )
        self.assertEqual(sampled, expected + "\n---------------\n")

        nanogpt("export", "exported")
        exported = transformers.AutoModelForCausalLM.from_pretrained("exported")
        ids = torch.tensor([prompt])
        self.assert_near("exported logits", exported(ids).logits, model(ids).logits, 1e-5)
        tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
        self.assertEqual(tokenizer("Él d")["input_ids"], prompt)
        self.assertEqual(tokenizer.decode(prompt), "Él d")

        nanogpt(
            "train",
            "--device=cpu",
            EAGER,
            "--init_from=resume",
            "--dataset=rhyme",
            "--batch_size=4",
            "--gradient_accumulation_steps=2",
            "--learning_rate=1e-2",
            "--min_lr=1e-3",
            "--warmup_iters=5",
            "--lr_decay_iters=60",
            "--max_iters=45",
            "--beta2=0.95",
            "--eval_iters=1",
        )
        expected = train(model, optimizer, self.tokens, rates[40:], first=40, **sizes)
        self.assert_near("resumed losses", logged_losses("out"), expected, 1e-4)

    def test_ckpt_pt(self):
        self.check_ckpt_pt(bias=True, prefix="", tied=True)

    def test_ckpt_pt_of_a_compiled_model_with_its_own_head(self):
        self.check_ckpt_pt(bias=False, prefix="_orig_mod.", tied=False)

    def test_what_nanogpt_does_not_have_is_refused(self):
        model = self.small_model(bias=True)
        optimizer = adamw(list(model.parameters()))
        train(model, optimizer, self.tokens, [1e-3], rows=4, length=16)
        self.save_as_nanogpt(model, optimizer, 1, bias=True, prefix="")
        changes = {
            "has rope": lambda saved: saved["model_args"].update(rope=True),
            "holds lm_head.bias": lambda saved: saved["model"].update(
                {"lm_head.bias": torch.ones(3)}
            ),
            "holds transformer.h.0.ln_1.bias": lambda saved: saved["model_args"].update(bias=0),
            "whose eps": lambda saved: saved["optimizer"]["param_groups"][1].update(eps=1e-6),
            "whose amsgrad": lambda saved: saved["optimizer"]["param_groups"][0].update(
                amsgrad=True
            ),
            "other param_groups": lambda saved: saved["optimizer"]["param_groups"][0][
                "params"
            ].pop(),
        }
        Path("out/ckpt.pt").rename("good.pt")
        resume = ["--init_from=resume", "--dataset=rhyme", "--batch_size=1", "--max_iters=0"]
        for message, change in changes.items():
            saved = torch.load("good.pt")
            change(saved)
            torch.save(saved, "out/ckpt.pt")
            self.assertIn(message, complaints("train", "--device=cpu", EAGER, *resume))

    def test_prepare_writes_what_nanogpt_writes(self):
        nanogpt("prepare", "data/rhyme/input.txt", "--out_dir=ours")
        for name in ("train.bin", "val.bin"):
            self.assertEqual(Path("ours", name).read_bytes(), Path("data/rhyme", name).read_bytes())
        self.assertEqual(pickle.loads(Path("ours/meta.pkl").read_bytes()), self.meta)
