"""Real pretrained models give PyTorch's outputs, fine-tune, and load back.

usage: REEL_BUILD_DIR=build tests/import/pretrained.py [bert] [resnet] [whisper]

It downloads 640 MB of weights and needs timm, so it is not one of the usual tests.
"""

import sys
import tempfile

import torch
from importing import SOURCES, new_session, open_module, record
from safetensors.torch import load_file

sys.path.insert(1, str(SOURCES / "bench"))
from zoo.models import without_layer_drop


def bert():
    from transformers import AutoTokenizer, BertForMaskedLM

    name = "google-bert/bert-base-uncased"
    texts = ["Paris is the [MASK] of France.", "The cat sat on the [MASK] all day, and slept."]
    words = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    inputs = {key: words[key] for key in ("input_ids", "attention_mask")}
    return BertForMaskedLM.from_pretrained(name).train(), inputs, words["input_ids"].flip(0)


def resnet():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return model.train(), {"x": torch.randn(4, 3, 96, 96)}, torch.tensor([1, 2, 3, 4])


def whisper():
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    model.config.use_cache = False
    words = torch.tensor([[50258, 50259, 50359, 50363, 2425, 1002, 13]])
    inputs = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": words[:, :-1]}
    return without_layer_drop(model.train()), inputs, words[:, 1:]


def step_for(session, module, inputs, labels, training):
    reel = session.reel
    session.tape = reel.tape_new(session.context)
    reel.tape_set_training(session.tape, training)
    placed = [session.input(value, name) for name, value in inputs.items()]
    logits = record(session, module, placed, "model")[0]
    reel.output(logits, "logits")
    if training:
        loss = reel.cross_entropy(logits, session.input(labels, "labels"), -100)
        reel.output(loss, "loss")
        reel.minimize(loss, reel.sgd(reel.scalar(session.tape, 0.02)), clip_norm=1.0)
    else:
        session.input(labels, "labels")
    session.compile("default")
    return session.step


def largest_difference(session, model, inputs):
    session.run()
    with torch.no_grad():
        result = model.eval()(**inputs)
    ours, theirs = session.fetch("logits"), getattr(result, "logits", result)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    return (ours - theirs).abs().max().item()


def check(name, folder):
    torch.manual_seed(0)
    model, inputs, labels = globals()[name]()
    torch.export.save(torch.export.export(model, (), inputs), f"{folder}/model.pt2")
    with new_session() as session:
        module = open_module(session, f"{folder}/model.pt2")
        testing = step_for(session, module, inputs, labels, training=False)
        before = largest_difference(session, model, inputs)
        step_for(session, module, inputs, labels, training=True)
        losses = []
        for _ in range(4):
            session.run()
            losses.append(session.fetch("loss").item())
        tuned = f"{folder}/tuned.safetensors"
        session.reel.save(session.context, tuned, only="model.*", variable_prefix="model.")
        session.check()
        model.load_state_dict(load_file(tuned))
        session.step = testing
        after = largest_difference(session, model, inputs)
    print(f"{name}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, ", end="")
    print(f"and the logits differ by {max(before, after):.0e} at most", flush=True)
    assert losses[-1] < losses[0]


if __name__ == "__main__":
    for each in sys.argv[1:] or ("bert", "resnet", "whisper"):
        with tempfile.TemporaryDirectory() as scratch:
            check(each, scratch)
