"""Each family of Llama against transformers, and adapters against peft.

Two runs are compiled: adapters, and packed examples with windows. The rest differ from those only
in ops whose kernels have tests of their own, and are interpreted.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from harness import EAGER, InFolder, complaints, nanogpt, our_logits
from reference_training import adamw, logged_losses, train
from safetensors.torch import load_file

LETTERS = "abcdefghijklmnopqrst"
IDS = [3, 1, 4, 1, 5, 9, 2, 6, 0, 3, 5, 8]
LENGTH = len(IDS)
RATE = 2e-3
RUN = ["--device=cpu", "--dataset=letters", f"--block_size={LENGTH}", "--batch_size=1"]
RUN += ["--gradient_accumulation_steps=1", "--eval_iters=1", f"--learning_rate={RATE}"]
SIZES = {
    "vocab_size": len(LETTERS),
    "max_position_embeddings": 32,
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
# Of the four waves of a head, this keeps one, blends one and slows two.
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 0.5,
    "high_freq_factor": 2.0,
    "original_max_position_embeddings": 24,
}
# These are spelt as in published models. What save_pretrained writes has the newer spelling.
VARIANTS = {
    "gpt2": {},
    "llama": {"rope_theta": 500.0, "rope_scaling": LLAMA3},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": {
        "num_hidden_layers": 3,
        "mlp_only_layers": [1],
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
        "norm_topk_prob": True,
        "output_router_logits": True,
        "router_aux_loss_coef": 0.5,
    },
    "gemma3_text": {
        "sliding_window": 5,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 5,
        "eos_token_id": None,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    },
}


def save_model(family, dtype=torch.float32):
    """Writes a random model in shards, and gives it in f32."""
    torch.manual_seed(0)
    keys = json.loads(json.dumps({**SIZES, **VARIANTS[family]}))
    config = transformers.AutoConfig.for_model(family, **keys)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data = (parameter + 0.2 * torch.randn_like(parameter)).to(dtype)
    model.save_pretrained("model", max_shard_size="8KB")
    return model.float()


def write_config(family, **changes):
    keys = {"model_type": family, **SIZES, **VARIANTS[family], **changes}
    Path("model/config.json").write_text(json.dumps(keys))


def logits_of(model, ids=IDS):
    return model(torch.tensor([ids])).logits[0].detach()


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


class Families(InFolder):
    def setUp(self):
        super().setUp()
        self.tokens = np.random.default_rng(0).integers(len(LETTERS), size=60).astype(np.uint16)
        Path("letters").mkdir()
        self.tokens.tofile("letters/train.bin")
        self.tokens.tofile("letters/val.bin")
        meta = {"vocab_size": len(LETTERS), "itos": dict(enumerate(LETTERS))}
        Path("letters/meta.pkl").write_bytes(pickle.dumps(meta))

    def assert_trained_as(self, model):
        """The run in `out` has made four updates."""
        optimizer = adamw([p for p in model.parameters() if p.requires_grad], decay=0)
        losses = train(model, optimizer, self.tokens, [RATE] * 4, rows=1, length=LENGTH)
        self.assert_near("losses", logged_losses("out")[:4], losses, 1e-5)

    def check(self, family):
        model = save_model(family)
        self.assert_near("logits", our_logits("model", IDS), logits_of(model), 1e-5)
        write_config(family)
        nanogpt("train", *RUN, EAGER, "--init_from=model", "--decay_lr=False", "--max_iters=4")
        self.assert_trained_as(model)
        nanogpt("export", "exported")
        self.assert_near("exported logits", logits_of(load("exported")), logits_of(model), 1e-4)
        return model

    def test_llama(self):
        self.check("llama")

    def test_mistral(self):
        self.check("mistral")

    def test_qwen2(self):
        self.check("qwen2")

    def test_qwen3(self):
        self.check("qwen3")

    def test_qwen3_moe_and_its_cache(self):
        self.assert_samples_as(self.check("qwen3_moe"))

    def test_gemma3_and_its_cache(self):
        self.assert_samples_as(self.check("gemma3_text"))

    def assert_samples_as(self, model):
        ids = IDS[:7]
        start = "".join(LETTERS[i] for i in ids)
        for _ in range(20):
            ids.append(int(logits_of(model, ids)[-1].argmax()))
        self.assertGreater(len(set(ids[7:])), 2)
        flags = [EAGER, "--device=cpu", "--temperature=0", "--num_samples=1", "--max_new_tokens=20"]
        sample = nanogpt("sample", *flags, f"--start={start}")
        self.assertEqual(sample.split()[0], "".join(LETTERS[i] for i in ids))

    def check_packed(self, model, *flags):
        """Each update is one epoch of three rows, and here each example is read by itself."""
        sizes, ignored = [13, 9, 5, 8, 4], [11, 1, 2, 3, 1]
        examples = [
            {"input_ids": ids, "labels": [-100] * skip + ids[skip:]}
            for start, (size, skip) in enumerate(zip(sizes, ignored, strict=True))
            for ids in [self.tokens[start : start + size].tolist()]
        ]
        Path("ids.jsonl").write_text("".join(json.dumps(each) + "\n" for each in examples))
        flags += ("--dataset=ids.jsonl", "--gradient_accumulation_steps=3", "--weight_decay=0")
        nanogpt("train", *RUN, *flags, "--init_from=model", "--decay_lr=False", "--epochs=3")
        optimizer = adamw(list(model.parameters()), decay=0)
        optimizer.param_groups[0]["lr"] = optimizer.param_groups[1]["lr"] = RATE
        targets, losses = sum(sizes) - sum(ignored), []
        for _ in range(4):
            batches = ({key: torch.tensor([ids]) for key, ids in e.items()} for e in examples)
            loss = sum(model(**batch, num_items_in_batch=targets).loss for batch in batches)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        self.assert_near("packed losses", logged_losses("out"), losses, 1e-5)

    def test_packed_examples_with_windows(self):
        self.check_packed(save_model("gemma3_text"))

    def test_packed_examples_with_a_table_of_positions(self):
        self.check_packed(save_model("gpt2").eval(), EAGER)

    def test_lora_over_bf16_resumes_and_exports(self):
        save_model("qwen3", torch.bfloat16)
        lora = ["--lora_rank=2", "--lora_targets=v_proj, down_proj", "--decay_lr=False"]
        nanogpt("train", *RUN, *lora, "--init_from=model", "--max_iters=1")
        nanogpt("export", "first", "--adapter=True")
        model = peft.PeftModel.from_pretrained(load("model"), "first", is_trainable=True)
        # B starts as zeros, so the first update leaves A as it was drawn.
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.data.zero_()
        nanogpt("train", "--device=cpu", "--init_from=resume", "--max_iters=4")
        self.assert_trained_as(model)

        nanogpt("export", "adapter", "--adapter=True")
        adapted = peft.PeftModel.from_pretrained(load("model"), "adapter")
        self.assert_near("adapted logits", logits_of(adapted), logits_of(model), 1e-5)
        nanogpt("export", "merged")
        theirs = adapted.merge_and_unload().state_dict()
        for name, weight in load_file("merged/model.safetensors").items():
            self.assertTrue(torch.equal(weight, theirs[name].bfloat16()), name)
        self.assertIn("their own folder", complaints("export", "merged", "--adapter=True"))
        self.assertIn("lora_rank=2", complaints("train", "--init_from=resume", "--lora_rank=4"))

    def test_from_scratch_with_muon_for_epochs(self):
        shape = ["--family=llama", "--n_layer=1", "--n_head=2", "--n_embd=16", "--n_inner=16"]
        schedule = ["--lr_schedule=wsd", "--warmup_iters=1", "--cooldown=0.4", "--min_lr=0"]
        nanogpt("train", *RUN, EAGER, *shape, *schedule, "--optimizer=Muon", "--epochs=2")
        records = [json.loads(line) for line in Path("out/log.jsonl").read_text().splitlines()]
        rates = [record["lr"] / RATE for record in records if "lr" in record]
        self.assert_near("rates", rates, [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0], 1e-5)
        losses = logged_losses("out")
        self.assertLess(losses[-1], losses[0] - 0.1)
        names = load_file("out/ckpt.safetensors")
        self.assertEqual(sum(name.endswith("_proj.weight.momentum_buffer") for name in names), 7)
        self.assertEqual(sum(name.endswith(".exp_avg") for name in names), 4)

    def test_refusals_name_the_key(self):
        save_model("llama")
        changes = {
            "hidden_act": "relu",
            "num_key_value_heads": 3,
            "head_dim": 7,
            "hidden_size": "16",
            "rms_norm_eps": -1,
            "partial_rotary_factor": 0.5,
            "final_logit_softcapping": 30.0,
            "use_bidirectional_attention": True,
            "quantization_config": {"quant_method": "awq"},
        }
        for key, value in changes.items():
            write_config("llama", **{key: value})
            self.assertIn(key, complaints("export", "--init_from=model"))
        write_config("llama", rope_scaling={"type": "yarn", "factor": 4.0})
        self.assertIn("yarn", complaints("export", "--init_from=model"))
        write_config("llama")
        lora = [*RUN, "--lora_rank=2", "--lora_targets=c_attn"]
        self.assertIn("'c_attn'", complaints("train", *lora, "--init_from=model"))
        self.assertIn("needs a pretrained model", complaints("train", *lora))
