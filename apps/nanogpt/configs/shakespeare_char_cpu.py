# nanoGPT's smaller character model of Shakespeare: 0.8M parameters, for a CPU.
dataset = "shakespeare_char"
out_dir = "out-shakespeare-char"
always_save_checkpoint = False
eval_interval = 250
eval_iters = 20
log_interval = 10

n_layer = 4
n_head = 4
n_embd = 128
block_size = 64

batch_size = 12
gradient_accumulation_steps = 1
max_iters = 2000
lr_decay_iters = max_iters
warmup_iters = 100
learning_rate = 1e-3
min_lr = 1e-4
beta2 = 0.99
