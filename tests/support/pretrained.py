"""Tiny models in the hub's layout, with random weights, and what they compute in plain NumPy."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

WORDS = ["good", "bad", "the", "film", "was", "very", "world", "##s"]
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS]
WIDTH, HEADS, POSITIONS = 8, 2, 12
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]

# A block's query, key, value and output, its first norm, its two dense layers, and its second norm.
_BERT = "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm"
_BERT += " intermediate.dense output.dense output.LayerNorm"
_DISTILBERT = "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2"
_DISTILBERT += " output_layer_norm"
_VIT = "attention.attention.query attention.attention.key attention.attention.value attention.output.dense"
_VIT += " layernorm_before intermediate.dense output.dense layernorm_after"


def _block(family):
    names = {"distilbert": _DISTILBERT, "vit": _VIT}.get(family, _BERT).split()
    return [f"{'transformer' if family == 'distilbert' else 'encoder'}.layer.0.{name}" for name in names]


def _write(folder, family, shapes, layers, documents, seed):
    for name in (*layers, *_block(family)):
        shapes |= {f"{name}.weight": (WIDTH,) if "norm" in name.lower() else (WIDTH, WIDTH), f"{name}.bias": (WIDTH,)}
    chance = np.random.default_rng(seed)
    weights = {name: chance.normal(len(shape) == 1 and "weight" in name, 0.3, shape) for name, shape in shapes.items()}
    for name, document in documents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document))
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors")
    return folder


def _config(family):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": HEADS, "hidden_size": WIDTH, "intermediate_size": WIDTH}
    if family == "distilbert":
        return {
            "model_type": family,
            "n_layers": 1,
            "n_heads": HEADS,
            "dim": WIDTH,
            "hidden_dim": WIDTH,
            "dropout": 0.1,
        }
    return {"model_type": family, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.0} | sizes


def _tokenizer():
    rules = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "BertNormalizer"} | rules,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 2]},
        "model": {"type": "WordPiece", "vocab": {word: n for n, word in enumerate(VOCABULARY)}} | pieces,
    }


def text_model(folder, family="bert", pooling=None, seed=0, **config):
    """It is saved without a head, as sentence-transformers saves its models."""
    sizes = {"word": len(VOCABULARY), "position": POSITIONS, "token_type": 2 if family == "bert" else 1}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in sizes.items()}
    config = _config(family) | {"vocab_size": len(VOCABULARY), "max_position_embeddings": POSITIONS} | config
    documents = {"config.json": config, "tokenizer.json": _tokenizer()}
    documents |= {"1_Pooling/config.json": {f"pooling_mode_{pooling}": True}} if pooling else {}
    return _write(folder, family, shapes, ["embeddings.LayerNorm"], documents, seed)


def vit(folder):
    """It takes 8x8 pixels in four patches."""
    patches = "embeddings.patch_embeddings.projection"
    shapes = {f"{patches}.weight": (WIDTH, 3, 4, 4), f"{patches}.bias": (WIDTH,)}
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 5, WIDTH)}
    config = _config("vit") | {"image_size": 8, "patch_size": 4, "qkv_bias": True}
    documents = {"config.json": config, "preprocessor_config.json": {"image_mean": MEAN, "image_std": DEVIATION}}
    return _write(folder, "vit", shapes, ["layernorm"], documents, 0)


def resnet_without_weights(folder):
    """For `pretrained: false`: no ResNet is tiny."""
    config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 8, 8], "mean": MEAN, "std": DEVIATION}}
    return _write(folder, "vit", {}, [], {"config.json": config}, 0)


class Reference:
    """The vectors of one row with no padding, written from the models' definitions."""

    def __init__(self, folder):
        self._weights = load_file(folder / "model.safetensors")
        self._family = json.loads((folder / "config.json").read_text())["model_type"]

    def _dense(self, name, x):
        return x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return standard * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _attended(self, names, x):
        query, key, value = (self._dense(name, x).reshape(len(x), HEADS, -1).swapaxes(0, 1) for name in names[:3])
        shares = softmax(query @ key.swapaxes(1, 2) / np.sqrt(WIDTH // HEADS), axis=-1)
        return self._dense(names[3], (shares @ value).swapaxes(0, 1).reshape(x.shape))

    def _fed_forward(self, names, x):
        hidden = self._dense(names[5], x)
        return self._dense(names[6], hidden * (1 + erf(hidden / np.sqrt(2))) / 2)

    def of_tokens(self, ids):
        word, position, kind = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        x = word[ids] + position[2 * self._family.endswith("roberta") :][: len(ids)]
        x = self._norm("embeddings.LayerNorm", x + kind[0] * (self._family != "distilbert"))
        names = _block(self._family)
        x = self._norm(names[4], x + self._attended(names, x))
        return self._norm(names[7], x + self._fed_forward(names, x))

    def of_pixels(self, pixels):
        weights, names = self._weights, _block("vit")
        patches = ((pixels / 255 - MEAN) / DEVIATION).reshape(2, 4, 2, 4, 3)
        x = np.einsum("yhxwc,ochw->yxo", patches, weights["embeddings.patch_embeddings.projection.weight"])
        x = x.reshape(4, WIDTH) + weights["embeddings.patch_embeddings.projection.bias"]
        x = np.concatenate([weights["embeddings.cls_token"][0], x]) + weights["embeddings.position_embeddings"][0]
        x = x + self._attended(names, self._norm(names[4], x))
        return self._norm("layernorm", x + self._fed_forward(names, self._norm(names[7], x)))


def reviews(file, rows=64):
    """A CSV file whose `mood` is a word of its `review`."""
    chance = np.random.default_rng(0)
    moods = chance.choice(WORDS[:2], rows)
    lines = [f"{' '.join(chance.choice(WORDS[2:7], chance.integers(1, 5)))} {mood},{mood}" for mood in moods]
    file.write_text("\n".join(["review,mood", *lines, ""]))
    return file
