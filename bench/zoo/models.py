"""The zoo: architectures from four libraries, each with its usual loss and made-up data.

A builder takes `small`. At the usual size its batch is one for an H100. The small form has the same
kinds of layer, but few and narrow ones and no dropout, so that two runs of it can be compared.
The libraries are slow to import, so each builder imports its own.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Inputs = dict[str, Tensor]
Loss = Callable[[Any, Inputs], Tensor]


class Task(nn.Module):
    """A model whose forward gives its loss."""

    def __init__(self, model: nn.Module, loss: Loss, **inputs: Tensor) -> None:
        super().__init__()
        self.model, self.loss, self.names = model, loss, list(inputs)
        self.samples = tuple(inputs.values())

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.loss(self.model, dict(zip(self.names, inputs, strict=True)))


Builder = Callable[[bool], Task]
ZOO: dict[str, Builder] = {}
# Their plans and profiles guide no tuning, so their times show what other models may expect.
HELD_OUT: dict[str, Builder] = {}


def in_zoo(builder: Builder) -> Builder:
    ZOO[builder.__name__.replace("_", "-")] = builder
    return builder


def held_out(builder: Builder) -> Builder:
    HELD_OUT[builder.__name__] = builder
    return builder


def build(name: str, small: bool) -> Task:
    torch.manual_seed(0)
    task = (ZOO | HELD_OUT)[name](small)
    for module in task.modules() if small else ():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif type(module).__name__ == "StochasticDepth":
            module.eval()
    return task


def own_loss(model: Any, inputs: Inputs) -> Tensor:
    return model(**inputs).loss


def without_layer_drop(model: nn.Module) -> nn.Module:
    """Some stacks draw a number on the host to skip a layer, even where the rate is zero.

    No graph can hold that, so the stack leaves training, while its layers stay in it.
    """
    stacks = ("Bart", "Whisper", "Wav2Vec2")
    for module in model.modules():
        if type(module).__name__.removesuffix("Encoder").removesuffix("Decoder") in stacks:
            module.training = False
    return model


def transformer(kind: str, small: bool, usual: dict[str, Any], reduced: dict[str, Any]) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    architecture = getattr(transformers, kind)
    config = architecture.config_class(**(usual | reduced if small else usual))
    config.use_cache = False
    for key, value in config.to_dict().items() if small else ():
        if isinstance(value, float) and "drop" in key:
            setattr(config, key, 0.0)
    return without_layer_drop(architecture(config))


NARROW = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
FEW_WORDS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def tokens(model: Any, small: bool, batch: int, length: int) -> Tensor:
    return torch.randint(3, model.config.vocab_size, (3, 16) if small else (batch, length))


def padding(ids: Tensor) -> Tensor:
    """A mask for rows that fill from three quarters of their length to all of it."""
    batch, length = ids.shape
    return (torch.arange(length) < torch.linspace(length, 0.75 * length, batch)[:, None]).long()


def masked_words(model: Any, small: bool, batch: int, length: int) -> Task:
    ids = tokens(model, small, batch, length)
    labels = ids.masked_fill(torch.rand(ids.shape) > 0.15, -100)
    return Task(model, own_loss, input_ids=ids, attention_mask=padding(ids), labels=labels)


def next_words(model: Any, small: bool, batch: int, length: int) -> Task:
    ids = tokens(model, small, batch, length)
    return Task(model, own_loss, input_ids=ids, labels=ids.clone())


def translation(model: Any, small: bool, batch: int, length: int, answer: int) -> Task:
    ids, labels = tokens(model, small, batch, length), tokens(model, small, batch, answer)
    return Task(
        model,
        own_loss,
        input_ids=ids,
        attention_mask=padding(ids),
        decoder_input_ids=labels.roll(1, 1),
        labels=labels,
    )


def class_loss(model: Any, inputs: Inputs) -> Tensor:
    scores = model(inputs["images"])
    scores = next(iter(scores.values())) if isinstance(scores, dict) else scores
    return F.cross_entropy(scores, inputs["labels"])


def classes(model: nn.Module, *shape: int, count: int = 1000) -> Task:
    return Task(
        model, class_loss, images=torch.randn(shape), labels=torch.randint(count, shape[:1])
    )


def photos(model: nn.Module, small: bool, batch: int) -> Task:
    return classes(model, *((4, 3, 64, 64) if small else (batch, 3, 224, 224)))


def noise_loss(model: Any, inputs: Inputs) -> Tensor:
    given = {name: value for name, value in inputs.items() if name != "noise"}
    return F.mse_loss(model(**given).sample, inputs["noise"])


# Text encoders.


@in_zoo
def bert(small: bool) -> Task:
    model = transformer("BertForMaskedLM", small, {}, NARROW | FEW_WORDS)
    return masked_words(model, small, 32, 512)


@in_zoo
def deberta(small: bool) -> Task:
    base = {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 6,
        "num_attention_heads": 12,
        "relative_attention": True,
        "position_buckets": 256,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "position_biased_input": False,
        "norm_rel_ebd": "layer_norm",
    }
    reduced = NARROW | FEW_WORDS | {"position_buckets": 8}
    model = transformer("DebertaV2ForTokenClassification", small, base, reduced)
    ids = tokens(model, small, 16, 512)
    return Task(model, own_loss, input_ids=ids, attention_mask=padding(ids), labels=ids % 2)


@in_zoo
def modernbert(small: bool) -> Task:
    reduced = NARROW | FEW_WORDS | {"local_attention": 8}
    return masked_words(transformer("ModernBertForMaskedLM", small, {}, reduced), small, 16, 512)


# Decoders.


@in_zoo
def gpt2(small: bool) -> Task:
    reduced = FEW_WORDS | {"n_embd": 32, "n_layer": 2, "n_head": 2}
    model = transformer("GPT2LMHeadModel", small, {}, reduced)
    model.loss_type = "ForCausalLM"  # Otherwise it warns, and torch.compile cannot trace that.
    return next_words(model, small, 12, 1024)


@in_zoo
def pythia(small: bool) -> Task:
    size_160m = {
        "vocab_size": 50304,
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
    }
    model = transformer("GPTNeoXForCausalLM", small, size_160m, NARROW | FEW_WORDS)
    return next_words(model, small, 8, 2048)


@in_zoo
def qwen3(small: bool) -> Task:
    size_600m = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    }
    reduced = NARROW | FEW_WORDS | {"num_key_value_heads": 1, "head_dim": 16}
    return next_words(transformer("Qwen3ForCausalLM", small, size_600m, reduced), small, 4, 1024)


# Encoder-decoders.


@in_zoo
def t5(small: bool) -> Task:
    reduced = FEW_WORDS | {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    model = transformer("T5ForConditionalGeneration", small, {}, reduced)
    return translation(model, small, 32, 512, 128)


def both_halves(width: int, layers: int, heads: int) -> dict[str, Any]:
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    halves = {f"{half}_{key}": sizes[key] for half in ("encoder", "decoder") for key in sizes}
    return halves | {"d_model": width}


@in_zoo
def bart(small: bool) -> Task:
    reduced = both_halves(32, 2, 2) | FEW_WORDS
    model = transformer("BartForConditionalGeneration", small, both_halves(768, 6, 12), reduced)
    return translation(model, small, 32, 512, 128)


# Vision transformers.


@in_zoo
def vit(small: bool) -> Task:
    reduced = NARROW | {"image_size": 64}
    model = transformer("ViTForImageClassification", small, {"num_labels": 1000}, reduced)
    return photos(model, small, 128)


@in_zoo
def swin(small: bool) -> Task:
    reduced = {
        "image_size": 64,
        "embed_dim": 16,
        "depths": [2, 2],
        "num_heads": [1, 2],
        "window_size": 4,
    }
    model = transformer("SwinForImageClassification", small, {"num_labels": 1000}, reduced)
    return photos(model, small, 128)


@in_zoo
def clip(small: bool) -> Task:
    reduced = {
        "text_config": NARROW | FEW_WORDS,
        "vision_config": NARROW | {"image_size": 64},
        "projection_dim": 16,
    }
    model = transformer("CLIPModel", small, {}, reduced)
    batch, length, side = (3, 16, 64) if small else (256, 77, 224)
    ids = torch.randint(3, model.config.text_config.vocab_size, (batch, length))
    ids[:, -1] = model.config.text_config.eos_token_id
    return Task(
        model,
        lambda model, inputs: model(**inputs, return_loss=True).loss,
        input_ids=ids,
        pixel_values=torch.randn(batch, 3, side, side),
    )


@in_zoo
def mixer(small: bool) -> Task:
    from timm.models import MlpMixer

    model = MlpMixer(img_size=64, num_blocks=2, embed_dim=32) if small else MlpMixer()
    return photos(model, small, 128)


# Convolutional nets.


@in_zoo
def resnet50(small: bool) -> Task:
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, [1, 1, 1, 1], width_per_group=8) if small else None
    return photos(model or ResNet(Bottleneck, [3, 4, 6, 3]), small, 128)


@in_zoo
def mobilenet_v2(small: bool) -> Task:
    from torchvision.models import MobileNetV2

    stages = [[1, 8, 1, 1], [4, 16, 2, 2]] if small else None
    model = MobileNetV2(width_mult=0.5 if small else 1.0, inverted_residual_setting=stages)
    return photos(model, small, 128)


@in_zoo
def vgg16(small: bool) -> Task:
    from torchvision.models import vgg

    if not small:
        return photos(vgg.vgg16(), small, 64)
    model = vgg.VGG(vgg.make_layers([8, "M", 16, "M", 16, "M"]))
    model.classifier = nn.Sequential(nn.Linear(16 * 49, 32), nn.ReLU(), nn.Linear(32, 1000))
    return photos(model, small, 64)


@in_zoo
def efficientnet(small: bool) -> Task:
    import timm

    name = "test_efficientnet" if small else "efficientnet_b0"
    return photos(timm.create_model(name), small, 128)


@in_zoo
def convnext(small: bool) -> Task:
    import timm

    reduced = {"depths": (1, 1, 1, 1), "dims": (8, 16, 24, 32)} if small else {}
    return photos(timm.create_model("convnext_tiny", **reduced), small, 128)


@in_zoo
def r3d(small: bool) -> Task:
    from torchvision.models.video import r3d_18

    model = r3d_18()
    if small:
        model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, 400)
    return classes(model, *((2, 3, 4, 16, 16) if small else (16, 3, 16, 112, 112)), count=400)


# Speech.


@in_zoo
def whisper(small: bool) -> Task:
    reduced = both_halves(32, 2, 2) | FEW_WORDS | {"max_source_positions": 20}
    model = transformer("WhisperForConditionalGeneration", small, {}, reduced)
    labels = tokens(model, small, 32, 128)
    return Task(
        model,
        own_loss,
        input_features=torch.randn(len(labels), 80, 2 * model.config.max_source_positions),
        decoder_input_ids=labels.roll(1, 1),
        labels=labels,
    )


@in_zoo
def wav2vec2(small: bool) -> Task:
    # SpecAugment is drawn on the host too.
    base = {"apply_spec_augment": False, "layerdrop": 0.0, "num_labels": 12}
    reduced = NARROW | {
        "conv_dim": [16] * 7,
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    }
    model = transformer("Wav2Vec2ForSequenceClassification", small, base, reduced)
    model.wav2vec2.feature_extractor.training = False  # Or it asks for the sound's gradient.
    sound = torch.randn((3, 4000) if small else (16, 80000))
    return Task(model, own_loss, input_values=sound, labels=torch.randint(12, (len(sound),)))


# Segmentation.


@in_zoo
def deeplab(small: bool) -> Task:
    from torchvision.models.resnet import Bottleneck, ResNet
    from torchvision.models.segmentation.deeplabv3 import _deeplabv3_resnet

    backbone = ResNet(
        Bottleneck,
        [1, 1, 1, 1] if small else [3, 4, 6, 3],
        width_per_group=8 if small else 64,
        replace_stride_with_dilation=[False, True, True],
    )
    batch, side = (4, 32) if small else (8, 520)
    return Task(
        _deeplabv3_resnet(backbone, 21, aux=False),
        class_loss,
        images=torch.randn(batch, 3, side, side),
        labels=torch.randint(21, (batch, side, side)),
    )


@in_zoo
def segformer(small: bool) -> Task:
    reduced = {
        "depths": [1, 1, 1, 1],
        "hidden_sizes": [8, 16, 16, 32],
        "num_attention_heads": [1, 2, 2, 4],
        "decoder_hidden_size": 16,
    }
    model = transformer("SegformerForSemanticSegmentation", small, {"num_labels": 150}, reduced)
    batch, side = (3, 64) if small else (16, 512)
    return Task(
        model,
        own_loss,
        pixel_values=torch.randn(batch, 3, side, side),
        labels=torch.randint(150, (batch, side, side)),
    )


# Image generators.


@in_zoo
def ddpm(small: bool) -> Task:
    from diffusers import UNet2DModel

    levels = 2 if small else 4
    model = UNet2DModel(
        block_out_channels=(32, 64) if small else (128, 256, 256, 256),
        layers_per_block=1 if small else 2,
        attention_head_dim=32 if small else 256,
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D")[:levels],
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D")[-levels:],
    )
    noise = torch.randn((2, 3, 8, 8) if small else (128, 3, 32, 32))
    timestep = torch.randint(1000, (len(noise),))
    return Task(model, noise_loss, sample=noise + noise.flip(0), timestep=timestep, noise=noise)


@in_zoo
def dit(small: bool) -> Task:
    from diffusers import DiTTransformer2DModel

    model = DiTTransformer2DModel(
        num_attention_heads=2 if small else 12,
        attention_head_dim=16 if small else 64,
        num_layers=2 if small else 12,
        sample_size=8 if small else 32,
    )
    for block in model.transformer_blocks if small else ():
        block.norm1.emb.class_embedder.dropout_prob = 0.0
    noise = torch.randn((2, 4, 8, 8) if small else (64, 4, 32, 32))
    timestep, labels = torch.randint(1000, (2, len(noise))).unbind()
    return Task(
        model,
        noise_loss,
        hidden_states=noise + noise.flip(0),
        timestep=timestep.clone(),
        class_labels=labels.clone(),
        noise=noise,
    )


# Held out.


class FactorisationMachine(nn.Module):
    """DeepFM: each field's weight, all products of two fields' vectors, and an MLP over them."""

    def __init__(self, fields: int, rows: int, width: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.arange(fields) * rows)
        self.weights = nn.Embedding(fields * rows, 1)
        self.vectors = nn.Embedding(fields * rows, width)
        nn.init.normal_(self.vectors.weight, std=0.01)
        self.deep = nn.Sequential()
        for inputs in (fields * width, hidden, hidden):
            self.deep.extend([nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(0.5)])
        self.deep.append(nn.Linear(hidden, 1))

    def forward(self, ids: Tensor) -> Tensor:
        ids = ids + self.starts
        vectors = self.vectors(ids)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return self.weights(ids).sum((1, 2)) + pairs + self.deep(vectors.flatten(1)).squeeze(1)


def click_loss(model: Any, inputs: Inputs) -> Tensor:
    return F.binary_cross_entropy_with_logits(model(inputs["ids"]), inputs["clicks"])


@held_out
def deepfm(small: bool) -> Task:
    batch, fields, rows, width, hidden = (8, 3, 9, 4, 16) if small else (32768, 39, 30000, 16, 400)
    return Task(
        FactorisationMachine(fields, rows, width, hidden),
        click_loss,
        ids=torch.randint(rows, (batch, fields)),
        clicks=torch.rand(batch).round(),
    )


@held_out
def dla(small: bool) -> Task:
    import timm

    reduced = {"levels": (1, 1, 1, 2, 1, 1), "channels": (8, 8, 16, 16, 24, 32)} if small else {}
    return photos(timm.create_model("dla34", **reduced), small, 128)


@held_out
def pixart(small: bool) -> Task:
    from diffusers import PixArtTransformer2DModel

    heads, head_size, caption_width = (2, 16, 24) if small else (16, 72, 4096)
    batch, side, words = (2, 8, 6) if small else (8, 64, 120)
    model = PixArtTransformer2DModel(
        num_attention_heads=heads,
        attention_head_dim=head_size,
        cross_attention_dim=heads * head_size,
        caption_channels=caption_width,
        out_channels=4,
        num_layers=2 if small else 8,
        sample_size=side,
    )
    noise = torch.randn(batch, 4, side, side)
    return Task(
        model,
        noise_loss,
        hidden_states=noise + noise.flip(0),
        encoder_hidden_states=torch.randn(batch, words, caption_width),
        encoder_attention_mask=padding(torch.empty(batch, words)),
        timestep=torch.randint(1000, (batch,)),
        noise=noise,
    )


@held_out
def olmo2(small: bool) -> Task:
    layers_of_1b = {
        "vocab_size": 50304,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 4,
        "num_attention_heads": 16,
    }
    model = transformer("Olmo2ForCausalLM", small, layers_of_1b, NARROW | FEW_WORDS)
    return next_words(model, small, 4, 2048)
