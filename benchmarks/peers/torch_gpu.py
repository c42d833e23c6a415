"""PyTorch in bfloat16, on a model of the part `gpu`: `python torch_gpu.py SIZES_AS_JSON eager|compiled`."""

import json
import math
import sys
import time

import torch
from torch import nn
from torch.nn import functional

SIZE, WORDS, NUMBERS, MEMBERS = json.loads(sys.argv[1]), 10_000, 13, 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_WARM_UP = 3


def _convolution(given, filters, size, stride=1):
    return nn.Sequential(nn.Conv2d(given, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Bottleneck(nn.Module):
    def __init__(self, given, filters, stride, is_first):
        super().__init__()
        narrow = [_convolution(given, filters, 1), nn.ReLU(True), _convolution(filters, filters, 3, stride)]
        self.branch = nn.Sequential(*narrow, nn.ReLU(True), _convolution(filters, 4 * filters, 1))
        self.shortcut = _convolution(given, 4 * filters, 1, stride) if is_first else nn.Identity()

    def forward(self, features):
        return (self.branch(features) + self.shortcut(features)).relu_()


def resnet(blocks, width, classes):
    stack, given = [_convolution(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(blocks):
        for block in range(count):
            stack.append(Bottleneck(given, width * 2**stage, 2 if stage and not block else 1, not block))
            given = 4 * width * 2**stage
    return nn.Sequential(*stack, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(given, classes))


class Transformer(nn.Module):
    def __init__(self, depth, width, heads):
        super().__init__()
        self.embedding, self.words = nn.Embedding(WORDS, width), nn.Linear(width, WORDS)
        self.places = nn.Parameter(torch.randn(SIZE["length"], width))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(SIZE["length"]))
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, tokens):
        return self.words(self.encoder(self.embedding(tokens) + self.places, self.mask, is_causal=True))


class Lstm(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.embedding, self.words = nn.Embedding(WORDS, units), nn.Linear(units, WORDS)
        self.lstm = nn.LSTM(units, units, 2, batch_first=True)

    def forward(self, tokens):
        return self.words(self.lstm(self.embedding(tokens))[0])


class Ensemble(nn.Module):
    """The default model for tables, layer for layer. Its optimizer updates whole embeddings."""

    def __init__(self):
        super().__init__()
        widths = [16 if size > 1000 else MEMBERS * (4 if size <= 100 else 8) for size in SIZE["tables"]]
        self.tables = nn.ModuleList(map(nn.Embedding, SIZE["tables"], widths))
        features = 4 * NUMBERS + sum(16 if width == 16 else width // MEMBERS for width in widths)
        shapes = {"waves": (NUMBERS, 16), "mix": (NUMBERS, 49, MEMBERS, 3), "own": (MEMBERS, features)}
        shapes["head"] = (MEMBERS, 128, 2)
        self.learnt = nn.ParameterDict({name: 0.1 * torch.randn(shape) for name, shape in shapes.items()})
        self.register_buffer("edges", torch.linspace(-2, 2, 32))
        hidden = [[nn.Linear(given, 128), nn.SiLU(), nn.Dropout(0.1)] for given in (features, 128)]
        self.shared = nn.Sequential(*hidden[0], *hidden[1])

    def forward(self, numbers, ids):
        numbers = numbers.asinh()[..., None]
        waves = (2 * math.pi * numbers * self.learnt["waves"]).cos()
        basis = torch.cat([waves, (8 * (numbers - self.edges)).clamp(0, 1), numbers == 0], -1)
        mixed = torch.einsum("bnw,nwkf->bknf", basis, self.learnt["mix"])
        blocks = [torch.cat([numbers[:, None].expand(-1, MEMBERS, -1, -1), mixed], -1).flatten(2)]
        for column, table in enumerate(self.tables):
            vectors, is_shared = table(ids[:, column]), table.embedding_dim == 16
            blocks.append(
                vectors[:, None].expand(-1, MEMBERS, -1) if is_shared else vectors.unflatten(1, (MEMBERS, -1))
            )
        hidden = self.shared(torch.cat(blocks, -1) * self.learnt["own"])
        return torch.einsum("bkf,kfh->bkh", hidden, self.learnt["head"])


def with_batch():
    """Returns the model, a batch's inputs, and its labels."""
    name, rows = SIZE["name"], SIZE["batch"]
    if name == "resnet":
        images = torch.rand(rows, 3, SIZE["side"], SIZE["side"]).to(memory_format=torch.channels_last)
        model = resnet(**SIZE["args"]).to(memory_format=torch.channels_last)
        return model, [images], torch.randint(SIZE["args"]["classes"], (rows,))
    if name == "clicks":
        ids = torch.stack([torch.randint(size, (rows,)) for size in SIZE["tables"]], 1)
        return Ensemble(), [torch.randn(rows, NUMBERS), ids], torch.randint(2, (rows, 1)).repeat(1, MEMBERS)
    tokens, labels = torch.randint(WORDS, (2, rows, SIZE["length"]))
    return (Lstm if name == "lstm" else Transformer)(**SIZE["args"]), [tokens], labels


def main():
    began, torch.backends.cudnn.benchmark = time.perf_counter(), True
    model, inputs, labels = with_batch()
    model, inputs, labels = model.to(DEVICE), [each.to(DEVICE) for each in inputs], labels.to(DEVICE)
    if SIZE["name"] in ("resnet", "lstm"):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 0.0001, fused=True)

    def loss_of():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):  # The CPU's LSTM lacks bfloat16.
            return functional.cross_entropy(model(*inputs).flatten(0, -2), labels.flatten())

    loss_of = torch.compile(loss_of) if sys.argv[2] == "compiled" else loss_of

    def time_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := loss_of()).backward()
            optimizer.step()
        assert math.isfinite(loss.item())
        return time.perf_counter()

    first, warm = time_after(1), time_after(_WARM_UP)
    print(json.dumps({"step": (time_after(SIZE["steps"]) - warm) / SIZE["steps"], "first": first - began}))


main()
