# A Qwen3 of 114M parameters from scratch, on 2.6 billion of GPT-2's tokens: add --dataset=FOLDER.
out_dir = "out-qwen3-small"
eval_interval = 250
eval_iters = 50
log_interval = 10

family = "qwen3"
n_layer = 12
n_head = 12
n_kv_head = 4
n_embd = 768
n_inner = 2048
block_size = 2048

batch_size = 8
gradient_accumulation_steps = 32
max_iters = 5000

optimizer = "muon"
learning_rate = 2e-3
muon_lr = 2e-2
weight_decay = 0.01
lr_schedule = "wsd"
warmup_iters = 100
cooldown = 0.4
lr_decay_iters = max_iters
min_lr = 0.0
