"""Ten architectures as their libraries ship them, with random weights. It needs timm and transformers."""

from typing import Any

import timm
import torch
import transformers
from torch import nn

Case = tuple[nn.Module, tuple[torch.Tensor, ...]]


class FirstResult(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> Any:
        return self.inner(x)[0]


def classifier(name: str) -> Case:
    network = timm.create_model(name)
    pictures = torch.randn(2, *network.pretrained_cfg["input_size"])
    # Untrained norms would let the values die out, or leave whole branches at zero.
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.momentum = None
        nn.init.uniform_(norm.weight, 0.5, 1)
    network.train()(pictures)
    return network.eval(), (pictures[:1].clone(),)


def encoder(batch: int, length: int, layers: int, width: int) -> Case:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 64}
    config = transformers.BertConfig(num_hidden_layers=layers, max_position_embeddings=length, **sizes)
    return FirstResult(transformers.BertModel(config)).eval(), (torch.randint(config.vocab_size, (batch, length)),)


def model_resnet18() -> Case:
    return classifier("resnet18")


def model_resnet50() -> Case:
    return classifier("resnet50")


def model_mobilenet_v3() -> Case:
    return classifier("mobilenetv3_large_100")


def model_efficientnet_b0() -> Case:
    return classifier("efficientnet_b0")


def model_regnet_x() -> Case:
    return classifier("regnetx_006")


def model_vit_tiny() -> Case:
    return classifier("vit_tiny_patch16_224")


def model_bert_16_tokens() -> Case:
    return encoder(1, 16, 6, 384)


def model_bert_4x128_tokens() -> Case:
    return encoder(4, 128, 3, 768)


def model_bert_1500_tokens() -> Case:
    return encoder(1, 1500, 3, 384)


def model_lstm() -> Case:
    return FirstResult(nn.LSTM(64, 256, 2, bidirectional=True)).eval(), (torch.randn(80, 1, 64),)
