"""Whatever in a tokenizer's files changes its ids is honoured, or refused by its name."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import tokenizers
import transformers
from harness import BUILD, InFolder, complaints, nanogpt
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

PARTS = [
    "<s>",
    "<|endoftext|>",
    "<|user|>",
    "<|user|>:",
    "<mask>",
    "[pad]",
    "Two Words",
    "two words",
    "cat",
    "cats",
    "_cat",
]
PARTS += [
    "the",
    "The",
    " ",
    " ",
    "  ",
    "\n",
    "\u00a0",
    "é",
    "e\u0301",
    "ﬁ",
    "İΣ",
    "1",
    "2024",
    "'LL",
    "\u180e",
    ".",
    "import",
    "zzz",
]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED = [
    AddedToken("<|user|>", special=True),
    AddedToken("<|user|>:", special=True),
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("[pad]", rstrip=True, normalized=False),
    AddedToken("Two Words", normalized=True),
    AddedToken("cat", single_word=True),
]


def prompts():
    draw = random.Random(0)
    return ["".join(draw.choices(PARTS, k=draw.randint(1, 12))) for _ in range(150)]


def isolating(pattern):
    return pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")


def before_bytes(stage, use_regex=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    return pre_tokenizers.Sequence([stage, last])


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


class Tokenizers(InFolder):
    @classmethod
    def setUpClass(cls):
        pairs = tokenizers.Tokenizer(tokenizers.models.BPE())
        pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        pairs.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=500,
            special_tokens=["<s>", "<|endoftext|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        pairs.train_from_iterator([prompt.replace("zzz", "") for prompt in prompts()], trainer)
        pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        cls.trained = pairs.to_str()

    def save(self, model=None, **stages):
        document = json.loads(self.trained)
        document["model"]["vocab"]["zzz"] = len(document["model"]["vocab"])  # no merge gives it
        document["model"].update(model or {})
        pairs = tokenizers.Tokenizer.from_str(json.dumps(document))
        for name, stage in stages.items():
            setattr(pairs, name, stage)
        pairs.add_tokens(ADDED)
        shutil.rmtree("model", ignore_errors=True)
        transformers.PreTrainedTokenizerFast(tokenizer_object=pairs).save_pretrained("model")
        return pairs

    def assert_agrees(self):
        """Our ids are those of transformers, and so are its ids with what we export."""
        texts = prompts()
        lines = subprocess.check_output([BUILD / "write_ids", "model", "exported", *texts])
        ours = [list(map(int, line.split())) for line in lines.splitlines()]
        for folder in ("model", "exported"):
            write_json(f"{folder}/config.json", {"model_type": "gpt2"})
            theirs = transformers.AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
            for text, our_ids, their_ids in zip(texts, ours, theirs, strict=True):
                self.assertEqual(our_ids, their_ids, (folder, text))

    def assert_prepares(self, pairs, text):
        Path("text").write_text(text)
        nanogpt("prepare", "text", "--tokenizer=model")
        expected = pairs.encode(text[: int(len(text) * 0.9)]).ids
        np.testing.assert_array_equal(np.fromfile("train.bin", np.uint16), expected)

    def test_stages(self):
        framed = processors.TemplateProcessing(
            single="<s> $A <|endoftext|>", special_tokens=[("<s>", 0), ("<|endoftext|>", 1)]
        )
        forms = [
            {},
            {"model": {"ignore_merges": True}},
            {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)},
            {"pre_tokenizer": pre_tokenizers.Sequence([pre_tokenizers.ByteLevel()])},
            {"pre_tokenizer": before_bytes(isolating(LLAMA_3))},
            {"pre_tokenizer": before_bytes(pre_tokenizers.Digits(True), use_regex=True)},
            {"pre_tokenizer": before_bytes(pre_tokenizers.Split(" ", "merged_with_previous"))},
            {"normalizer": normalizers.NFC()},
            {"normalizer": normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase()])},
            {"post_processor": processors.Sequence([processors.ByteLevel(), framed])},
            {"post_processor": processors.RobertaProcessing(("<|endoftext|>", 1), ("<s>", 0))},
        ]
        for form in forms:
            with self.subTest(list(form)):
                self.save(**form)
                self.assert_agrees()

    def test_bytes_that_the_vocabulary_lacks_are_dropped(self):
        vocabulary = json.loads(self.trained)["model"]["vocab"]
        vocabulary["<unused>"] = vocabulary.pop("z")
        self.save({"vocab": vocabulary})
        self.assert_agrees()

    def test_gpt2s_class_adds_no_space_unless_its_config_does(self):
        self.save(pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=True))
        Path("model/tokenizer_config.json").unlink()
        write_json("model/config.json", {"model_type": "gpt2"})
        self.assert_agrees()

    def test_characters_that_fall_back_on_bytes(self):
        pairs = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=150, limit_alphabet=25, show_progress=False
        )
        pairs.train_from_iterator([prompt.replace(" ", "▁") for prompt in prompts()], trainer)
        model = json.loads(pairs.to_str())["model"]
        for byte in range(256):
            model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
        signs = normalizers.Replace(" ", "▁")
        steps = tokenizers.decoders
        decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()])
        forms = [
            (normalizers.Sequence([normalizers.Prepend("▁"), signs]), None),
            (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
            (None, pre_tokenizers.Metaspace()),
            (signs, pre_tokenizers.Split(" ", "merged_with_previous")),
        ]
        for normalizer, cutter in forms:
            with self.subTest(str((normalizer, cutter))):
                self.save(model, normalizer=normalizer, pre_tokenizer=cutter, decoder=decoder)
                self.assert_agrees()

    def test_the_files_of_older_versions(self):
        count = len(json.loads(self.trained)["model"]["vocab"])
        listed = {
            str(count): {"content": "zzz", "lstrip": True, "special": True, "normalized": False}
        }
        forms = [
            {
                "added_tokens.json": {"Two Words": count, "[pad]": count + 1},
                "special_tokens_map.json": {"pad_token": "[pad]"},
            },
            {
                "special_tokens_map.json": {
                    "bos_token": "<s>",
                    "additional_special_tokens": ["<|user|>"],
                }
            },
            {"tokenizer_config.json": {"added_tokens_decoder": listed, "model_max_length": 10**30}},
            {"tokenizer_config.json": {"add_prefix_space": True, "add_bos_token": True}},
            {"tokenizer_config.json": {"split_special_tokens": True}},
        ]
        for files in forms:
            with self.subTest(files):
                shutil.rmtree("model", ignore_errors=True)
                Path("model").mkdir()
                tokenizers.Tokenizer.from_str(self.trained).model.save("model")
                for name, contents in files.items():
                    write_json(f"model/{name}", contents)
                self.assert_agrees()

    def test_a_long_text_is_encoded_in_pieces_as_if_whole(self):
        """Nearly every place where a piece might end is inside or beside an added token."""
        text = "Two Words[pad] <|user|>:two words" * 34_000
        lower = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        for form in ({"normalizer": lower}, {"pre_tokenizer": pre_tokenizers.ByteLevel()}):
            self.assert_prepares(self.save(**form), text)

    def test_refusals_name_the_stage(self):
        forms = {
            "Strip": {"normalizer": normalizers.Strip()},
            "Metaspace": {"pre_tokenizer": pre_tokenizers.Metaspace()},
            "Whitespace": {"pre_tokenizer": before_bytes(pre_tokenizers.Whitespace())},
            "Removed": {"pre_tokenizer": before_bytes(pre_tokenizers.Split(" ", "removed"))},
            "a&&b": {"pre_tokenizer": before_bytes(isolating("[a&&b]"))},
            "BPEDecoder": {"decoder": tokenizers.decoders.BPEDecoder()},
            "dropout": {"model": {"dropout": 0.1}},
            "end_of_word_suffix": {"model": {"end_of_word_suffix": "</w>"}},
            "WordLevel": {"model": {"type": "WordLevel", "unk_token": "<s>"}},
        }
        Path("text").write_text("a text")
        for name, form in forms.items():
            self.save(**form)
            self.assertIn(name, complaints("prepare", "text", "--tokenizer=model"))
