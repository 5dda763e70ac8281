"""Whatever in a model's folder changes its logits is honoured, or refused by its name."""

import json
import shutil
from pathlib import Path

import torch
import transformers
from harness import InFolder, complaints, nanogpt, our_logits
from safetensors.torch import save_file

IDS = [3, 1, 4]


def small_model(**changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(
        **sizes, initializer_range=0.2, bos_token_id=None, eos_token_id=None, **changes
    )
    return transformers.GPT2LMHeadModel(config).eval()


def logits_of(model):
    return model.float()(torch.tensor([IDS])).logits[0].detach()


def write_folder(model, weights, file="model.safetensors", **changes):
    shutil.rmtree("model", ignore_errors=True)
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps({**model.config.to_dict(), **changes}))
    if file.endswith(".bin"):
        torch.save(weights, Path("model", file))
    else:
        copies = {name: value.clone() for name, value in weights.items()}
        save_file(copies, Path("model", file), {"format": "pt", "note": "a\0b"})


class Folders(InFolder):
    def assert_exports(self, model):
        """Exporting reads every tensor and compiles nothing."""
        nanogpt("export", "exported", "--init_from=model")
        exported = transformers.AutoModelForCausalLM.from_pretrained("exported")
        self.assert_near("exported logits", logits_of(exported), logits_of(model), 1e-5)

    def test_shards_in_16_bits(self):
        for dtype in (torch.float16, torch.bfloat16):
            model = small_model(activation_function="gelu_fast").to(dtype)
            model.save_pretrained(str(dtype), max_shard_size="20KB")
            self.assert_near(f"{dtype} logits", our_logits(str(dtype), IDS), logits_of(model), 1e-5)

    def test_shards_of_pytorch_files_old_and_new(self):
        model = small_model()
        weights = model.state_dict()
        places = {name: f"part{i % 2}.bin" for i, name in enumerate(weights)}
        write_folder(model, {}, "part0.bin")
        for file in set(places.values()):
            torch.save(
                {name: weights[name] for name in places if places[name] == file},
                f"model/{file}",
                _use_new_zipfile_serialization=file == "part0.bin",
            )
        Path("model/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
        self.assert_exports(model)

    def test_a_head_of_its_own(self):
        model = small_model(tie_word_embeddings=False)
        for file in ("model.safetensors", "pytorch_model.bin"):
            for claims_tied in (False, True):
                write_folder(model, model.state_dict(), file, tie_word_embeddings=claims_tied)
                self.assert_exports(model)
        self.assert_near("logits", our_logits("model", IDS), logits_of(model), 1e-5)

    def test_other_spellings(self):
        model = small_model()
        weights = {
            "_orig_mod.module." + name.replace(".mlp.", "._orig_mod.mlp."): value
            for name, value in model.state_dict().items()
        }
        weights["h.0.attn.bias"] = torch.ones(1, 1, 16, 16, dtype=torch.uint8)
        write_folder(
            model,
            weights,
            n_head=4,
            num_attention_heads=2,
            note="\0",
            layer_norm_epsilon=9.999999747378752e-06,
        )
        self.assert_exports(model)
        self.assertTrue(json.loads(Path("exported/config.json").read_text())["tie_word_embeddings"])

    def test_a_tensor_with_no_place_is_named(self):
        model = small_model()
        write_folder(model, {**model.state_dict(), "score.weight": torch.ones(2, 32)})
        self.assertIn("holds score.weight", complaints("export", "--init_from=model", status=0))
        write_folder(model, {**model.state_dict(), "wpe.weight": torch.ones(16, 32)})
        self.assertIn("two values for one parameter", complaints("export", "--init_from=model"))

    def test_refusals_name_the_key(self):
        model = small_model()
        weights = {
            name: value for name, value in model.state_dict().items() if "lm_head" not in name
        }
        changes = {
            "model_type": "mamba",
            "activation_function": "relu",
            "layer_norm_epsilon": 1e-6,
            "n_inner": 64,
            "scale_attn_weights": 0,
            "scale_attn_by_inverse_layer_idx": True,
            "pruned_heads": {"0": [1]},
            "quantization_config": {"quant_method": "gptq"},
            "auto_map": {"AutoModelForCausalLM": "own.Model"},
        }
        for key, value in changes.items():
            write_folder(model, weights, **{key: value})
            self.assertIn(key, complaints("export", "--init_from=model"))
        write_folder(model, weights, tie_word_embeddings=False)
        self.assertIn("lm_head.weight: it is missing", complaints("export", "--init_from=model"))
        Path("model/adapter_config.json").write_text("{}")
        self.assertIn("adapter_config.json", complaints("export", "--init_from=model"))
