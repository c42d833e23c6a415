"""The benchmarks' models in PyTorch's own modules."""

import torch
from torch import nn
from workload import ROWS, UNITS, WORDS


class WordLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.words = nn.Embedding(WORDS, UNITS), nn.Linear(UNITS, WORDS)
        self.lstm = nn.LSTM(UNITS, UNITS, 2, batch_first=True)
        self.state = (torch.zeros(2, ROWS, UNITS),) * 2

    def forward(self, tokens):
        features, state = self.lstm(self.embedding(tokens), self.state)
        self.state = tuple(tensor.detach() for tensor in state)
        return self.words(features)


def lenet():
    stack = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*stack, nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10))


def _convolution(given, filters, size, stride=1):
    return nn.Sequential(nn.Conv2d(given, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Residual(nn.Module):
    def __init__(self, given, filters):
        super().__init__()
        stride = filters // given
        first, second = _convolution(given, filters, 3, stride), _convolution(filters, filters, 3)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = _convolution(given, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features):
        return (self.branch(features) + self.shortcut(features)).relu_()


def resnet18():
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.words = nn.Embedding(WORDS, 256), nn.Linear(256, WORDS)
        self.positions, self.mask = (
            nn.Parameter(torch.randn(64, 256)),
            nn.Transformer.generate_square_subsequent_mask(64),
        )
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True), 4)

    def forward(self, tokens):
        return self.words(self.encoder(self.embedding(tokens) + self.positions, self.mask, is_causal=True))


MODELS = {"lenet": lenet, "lstm": WordLstm, "resnet18": resnet18, "transformer": Transformer}
