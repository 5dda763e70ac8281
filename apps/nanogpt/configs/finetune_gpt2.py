# Fine-tunes OpenAI's GPT-2 on a text of about a megabyte: add --dataset=TEXT_FILE.
init_from = "gpt2"
out_dir = "out-finetuned"
always_save_checkpoint = False
eval_interval = 5
eval_iters = 40

batch_size = 1
gradient_accumulation_steps = 32
max_iters = 20
learning_rate = 3e-5
decay_lr = False
