"""LoRA with transformers, peft and torch.compile, for compare_fine_tuning.py."""

import gc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import peft
import torch
import torch.nn.functional as F
import transformers
from peers.step import CUDNN_FIRST
from torch.nn.attention import sdpa_kernel

# When it is compiled, transformers would otherwise make a mask, which rules out the best kernels.
NO_MASK = {"full_attention": None}


class Trainer:
    def __init__(self, folder: Path, rank: int, rate: float, device: str) -> None:
        self.device = device
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        base = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, device_map=device
        )
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        model = peft.get_peft_model(base, config).train()
        self.adapters = [each for each in model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.adapters, rate, betas=(0.9, 0.95), weight_decay=0, fused=True
        )

        def loss_of(ids: torch.Tensor) -> torch.Tensor:
            with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
                logits = model(ids[:, :-1], attention_mask=NO_MASK, use_cache=False).logits
                return F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

        self.loss_of: Callable[..., torch.Tensor] = loss_of

    def run(self, batches: np.ndarray, iterations: int) -> float:
        """Waits for the last iteration, and gives its loss."""
        on_device = torch.from_numpy(batches).to(self.device)
        for _ in range(iterations):
            total = torch.zeros((), device=self.device)
            for ids in on_device:
                with sdpa_kernel(CUDNN_FIRST, set_priority=True):
                    loss = self.loss_of(ids) / len(batches)
                loss.backward()
                total += loss.detach()
            torch.nn.utils.clip_grad_norm_(self.adapters, 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return total.item()

    def close(self) -> None:
        """Gives the card's memory back."""
        del self.loss_of, self.optimizer, self.adapters
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
