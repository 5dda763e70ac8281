"""Chat templates against Jinja, conversations against transformers, and `nanogpt eval`."""

import json
import re
import subprocess
from pathlib import Path

import tokenizers
import torch
import transformers
from harness import BUILD, EAGER, InFolder, nanogpt
from random_templates import VARIABLES, random_templates
from tokenizers import pre_tokenizers
from transformers.utils.chat_template_utils import _compile_jinja_template

# What transformers takes for the assistant's lies between « and ». nanogpt is not shown those.
TEMPLATES = {
    "headers, tools, and thoughts that only the last turn keeps": """
        {{- '<t>tools ' ~ tools|tojson ~ '</t>\\n' if tools }}
        {%- for turn in messages %}
            {{- '<t>' + turn.role + '\\n' }}
            {%- if turn.role == 'assistant' -%}
                «{{ turn.content if loop.last else turn.content.split('</think>')[-1] }}
                {%- for call in turn.tool_calls %}{{ call.function|tojson }}{% endfor %}</t>»
            {%- else %}{{ turn.content }}</t>
            {%- endif %}{{ '\\n' }}
        {%- endfor %}
        {{- '<t>assistant\\n' if add_generation_prompt }}""",
    "no header, and a note on the last question": """
        {{- bos_token }}
        {%- set last = messages|selectattr('role', 'eq', 'user')|list|last %}
        {%- for turn in messages %}
            {%- if turn.role == 'assistant' %}«{{ ' ' + turn.content|trim + eos_token }}»
            {%- else %}({{ 'note ' if turn == last }}{{ turn.content }})
            {%- endif %}
        {%- endfor %}""",
}
TOOLS = [{"type": "function", "function": {"name": "sum", "description": "Adds é"}}]
CALL = {"type": "function", "function": {"name": "sum", "arguments": {"of": [1, 2.5]}}}


def turns(*contents, roles=("user", "assistant")):
    return [{"role": roles[i % len(roles)], "content": each} for i, each in enumerate(contents)]


RECORDS = [
    {"messages": turns("the cat", "\nsat 狐\0 ")},
    {"messages": turns("Be so.", roles=["system"]) + turns("a", "<think>b</think>c", "d", "e")},
    {
        "messages": [
            *turns("add"),
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            *turns("3.5", "It is 3.5", roles=["tool", "assistant"]),
        ],
        "tools": TOOLS,
    },
]


def write_records(records):
    Path("data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def save_tokenizer(template):
    pairs = tokenizers.Tokenizer(tokenizers.models.BPE())
    pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<t>", "</t>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pairs.train_from_iterator(["the cat sat, assistant user\n\n"] * 2, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs,
        bos_token="<t>",
        eos_token="</t>",
        chat_template=template.replace("«", "").replace("»", ""),
    )
    tokenizer.save_pretrained("model")
    return tokenizer


def their_example(tokenizer, template, record):
    marked = template.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
    encoded = tokenizer.apply_chat_template(
        record["messages"],
        tools=record.get("tools"),
        chat_template=marked,
        return_assistant_tokens_mask=True,
    )
    ids = encoded["input_ids"]
    return ids, [i if kept else -1 for i, kept in zip(ids, encoded["assistant_masks"], strict=True)]


class Chats(InFolder):
    def test_random_templates_render_as_in_jinja(self):
        templates = random_templates(400)
        Path("given").write_text(json.dumps({"templates": templates, "variables": VARIABLES}))
        lines = subprocess.check_output([BUILD / "write_rendered", "given"]).split(b"\n")[:-1]
        rendered = refused = 0
        for template, ours in zip(templates, map(json.loads, lines), strict=True):
            try:
                theirs = _compile_jinja_template(template).render(VARIABLES)
            except Exception:
                theirs = None
            if ours is not None:
                self.assertEqual(ours, theirs, template)
            rendered += ours is not None
            refused += ours is None and theirs is not None
        self.assertGreater(rendered, len(templates) / 2)
        self.assertLess(refused, rendered / 10)

    def test_ids_and_answers(self):
        write_records(RECORDS)
        for name, template in TEMPLATES.items():
            tokenizer = save_tokenizer(template)
            lines = subprocess.check_output([BUILD / "write_examples", "model", "data.jsonl"])
            ours = [list(map(int, line.split())) for line in lines.splitlines()]
            theirs = [part for each in RECORDS for part in their_example(tokenizer, template, each)]
            self.assertEqual(ours, theirs, name)

    def test_an_export_stops_where_a_chat_does(self):
        """A base model's own files name another end, or none."""
        tokenizer = save_tokenizer(next(iter(TEMPLATES.values())))
        tokenizer.eos_token = "<t>"
        tokenizer.save_pretrained("model")
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=300, num_hidden_layers=1, **sizes)
        config.eos_token_id = 7
        model = transformers.LlamaForCausalLM(config)
        model.generation_config.repetition_penalty = 1.5
        model.save_pretrained("model")
        for penalty in (1.5, None):
            nanogpt("export", "exported", "--init_from=model")
            kept = json.loads(Path("exported/generation_config.json").read_text())
            self.assertEqual(kept["eos_token_id"], [7, *tokenizer.encode("<t></t>")])
            self.assertEqual(kept.get("repetition_penalty"), penalty)
            Path("model/generation_config.json").unlink(missing_ok=True)

    def test_eval(self):
        template = next(iter(TEMPLATES.values()))
        tokenizer = save_tokenizer(template)
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
        config = transformers.LlamaConfig(
            vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=1.0, **sizes
        )
        model = transformers.LlamaForCausalLM(config)
        model.save_pretrained("model")

        def loss_sum(ids, labels):
            logits = model(torch.tensor([ids])).logits[0, :-1]
            targets = torch.tensor(labels[1:])
            return torch.nn.functional.cross_entropy(
                logits, targets, ignore_index=-1, reduction="sum"
            ).item()

        def evaluate(records, length):
            write_records(records)
            flags = ["--init_from=model", "--dataset=data.jsonl", "--device=cpu", EAGER]
            return nanogpt("eval", *flags, f"--block_size={length}", "--batch_size=2")

        examples = [their_example(tokenizer, template, record) for record in RECORDS[:2]] * 3
        count = sum(label >= 0 for _, labels in examples for label in labels)
        printed = evaluate(RECORDS[:2] * 3, 64)
        self.assertIn(f"over {count} tokens", printed)
        mean = sum(loss_sum(*example) for example in examples) / count
        self.assert_near("loss", float(re.search(r"loss ([\d.]+)", printed)[1]), mean, 1e-4)

        def choice_loss(question, choice):
            ids = tokenizer.encode(f"{question} {choice}")
            start = len(tokenizer.encode(question))
            return loss_sum(ids, [-1] * start + ids[start:])

        choices = ["the cat", "sat", "é", "user, user"]
        records = [{"question": f"Is {i}", "choices": choices, "answer": i % 4} for i in range(23)]
        printed = evaluate(records, 32)
        losses = torch.tensor([[choice_loss(r["question"], c) for c in choices] for r in records])
        answers = torch.tensor([record["answer"] for record in records])
        for name, scale in (("acc", 1), ("acc_norm", torch.tensor(list(map(len, choices))))):
            right = int(((losses / scale).argmin(1) == answers).sum())
            self.assertIn(f"{name} {right / 23:.4f} ({right} of 23)", printed)
