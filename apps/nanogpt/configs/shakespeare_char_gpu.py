# nanoGPT's character model of Shakespeare: 10.6M parameters, for one GPU.
# It overfits after about 2000 iterations, so only a new best is saved.
dataset = "shakespeare_char"
out_dir = "out-shakespeare-char"
always_save_checkpoint = False
eval_interval = 250
log_interval = 10

n_layer = 6
n_head = 6
n_embd = 384
block_size = 256
dropout = 0.2

batch_size = 64
gradient_accumulation_steps = 1
max_iters = 5000
lr_decay_iters = max_iters
warmup_iters = 100
learning_rate = 1e-3
min_lr = 1e-4
beta2 = 0.99
