# GPT-2 (124M) from scratch on 300 billion tokens, as nanoGPT trains it.
# The 40 micro-steps are shared between the ranks, so --gpus may be any divisor of 40.
dataset = "openwebtext"
eval_interval = 1000
log_interval = 10

n_layer = 12
n_head = 12
n_embd = 768
block_size = 1024

batch_size = 12
gradient_accumulation_steps = 40
max_iters = 600_000
lr_decay_iters = max_iters
