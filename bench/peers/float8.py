"""Linear layers in fp8, by torchao's fastest recipe: one scale for each tensor."""

from torch import nn

# Below this harmonic mean of its two widths, a layer loses more to casts than it gains.
LEAST_WIDTH = 800


def gains(layer: nn.Module, name: str) -> bool:
    if not isinstance(layer, nn.Linear) or layer.in_features % 16 or layer.out_features % 16:
        return False
    return 2 / (1 / layer.in_features + 1 / layer.out_features) >= LEAST_WIDTH


def convert_to_float8(model: nn.Module) -> None:
    from torchao.float8 import convert_to_float8_training

    convert_to_float8_training(model, module_filter_fn=gains)
