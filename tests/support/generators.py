"""Tiny generators in the hub's layout, with random weights, and what they compute in plain NumPy."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax, softmax

WORDS = ["<end>", "<user>", "<bot>", "?", "say", "red", "green", "blue", "twice", "once", ":", "how", "colour"]
WIDTH, HEADS, POSITIONS = 8, 2, 24
TEMPLATE = "{% for m in messages %}<user> {{ m.content }} {{ eos_token }} {% endfor %}<bot>"


def _tokenizer():
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": word} | flags for n, word in enumerate(WORDS[:3])],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "?"},
    }


def _shapes(family):
    if family == "gpt2":
        dense = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
        shapes = {f"h.0.{name}.weight": (WIDTH * a, WIDTH * b) for name, (a, b) in dense.items()}
        shapes |= {f"h.0.{name}.bias": (WIDTH * b,) for name, (_, b) in dense.items()}
        shapes |= {
            f"{name}.{part}": (WIDTH,) for name in ("h.0.ln_1", "h.0.ln_2", "ln_f") for part in ("weight", "bias")
        }
        shapes |= {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
        return {f"transformer.{name}": shape for name, shape in shapes.items()}
    own = {f"self_attn.{name}_proj": (WIDTH // (1 + (name in "kv")), WIDTH) for name in "qkvo"}
    own |= {"mlp.gate_proj": (12, WIDTH), "mlp.up_proj": (12, WIDTH), "mlp.down_proj": (WIDTH, 12)}
    own |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {f"model.layers.0.{name}": shape for name, shape in own.items()} | {"model.norm": (WIDTH,)}
    shapes |= dict.fromkeys(["model.embed_tokens", *["lm_head"] * (family == "llama")], (len(WORDS), WIDTH))
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def generator(folder, family="gpt2", **changes):
    """GPT-2 has one file and no chat template. Llama has shards, a template, and heads that share their keys.

    A `tied-llama` has one table for its tokens and its logits.
    """
    folder.mkdir(parents=True)
    chance, config = (
        np.random.default_rng(0),
        {"model_type": family.removeprefix("tied-"), "vocab_size": len(WORDS), "eos_token_id": 0},
    )
    weights = {
        name: chance.normal(len(shape) == 1 and "weight" in name, 0.3, shape).astype(np.float32)
        for name, shape in _shapes(family).items()
    }
    documents, files = {"tokenizer.json": _tokenizer()}, dict.fromkeys(weights, "model.safetensors")
    if family == "gpt2":
        config |= {"n_layer": 1, "n_head": HEADS, "n_embd": WIDTH, "n_positions": POSITIONS, "resid_pdrop": 0.1}
    else:
        config |= {"num_hidden_layers": 1, "num_attention_heads": HEADS, "num_key_value_heads": 1, "rms_norm_eps": 1e-2}
        config |= {"hidden_size": WIDTH, "intermediate_size": 12, "max_position_embeddings": POSITIONS}
        config |= {"tie_word_embeddings": True} if family == "tied-llama" else {}
        files = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(weights)}
        documents["model.safetensors.index.json"] = {"weight_map": files}
        documents["tokenizer_config.json"] = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
    for file in set(files.values()):
        save_file({name: array for name, array in weights.items() if files[name] == file}, folder / file)
    for name, document in (documents | {"config.json": config | changes}).items():
        (folder / name).write_text(json.dumps(document))
    return folder


class Reference:
    """Each next token's log-probabilities after one sequence, written from the models' definitions."""

    def __init__(self, folder):
        self._is_gpt2 = json.loads((folder / "config.json").read_text())["model_type"] == "gpt2"
        found = {name: each for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}
        self._weights = {name.replace("transformer.", ""): each.astype(float) for name, each in found.items()}

    def prompt(self, message):
        return [WORDS.index(word) for word in (message if self._is_gpt2 else f"<user> {message} <end> <bot>").split()]

    @staticmethod
    def _attended(query, key, value):
        scores = query.swapaxes(0, 1) @ key.transpose(1, 2, 0) / np.sqrt(WIDTH // HEADS)
        shares = softmax(np.where(np.tri(len(query)), scores, -np.inf), axis=-1)
        return (shares @ value.swapaxes(0, 1)).swapaxes(0, 1).reshape(len(query), WIDTH)

    def _gpt2(self, ids):
        weights = self._weights

        def norm(name, x):
            standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def dense(name, x):
            return x @ weights[f"h.0.{name}.weight"] + weights[f"h.0.{name}.bias"]

        x = weights["wte.weight"][ids] + weights["wpe.weight"][: len(ids)]
        heads = dense("attn.c_attn", norm("h.0.ln_1", x)).reshape(len(ids), 3, HEADS, -1).swapaxes(0, 1)
        x = x + dense("attn.c_proj", self._attended(*heads))
        up = dense("mlp.c_fc", norm("h.0.ln_2", x))
        x = x + dense("mlp.c_proj", up * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3))) / 2)
        return norm("ln_f", x) @ weights["wte.weight"].T

    def _llama(self, ids):
        weights = {name.replace("model.", "").replace("layers.0.", "")[:-7]: e for name, e in self._weights.items()}
        angles = np.arange(len(ids))[:, None, None] * 1e4 ** -np.array([0, 0.5, 0, 0.5])

        def norm(name, x):
            return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-2) * weights[name]

        def rotated(x):
            return x * np.cos(angles) + np.concatenate([-x[..., 2:], x[..., :2]], -1) * np.sin(angles)

        x = weights["embed_tokens"][ids]
        normed = norm("input_layernorm", x)
        query, key, value = ((normed @ weights[f"self_attn.{n}_proj"].T).reshape(len(ids), -1, 4) for n in "qkv")
        x = x + self._attended(rotated(query), rotated(key), value) @ weights["self_attn.o_proj"].T
        gate, up = (norm("post_attention_layernorm", x) @ weights[f"mlp.{name}_proj"].T for name in ("gate", "up"))
        return (
            norm("norm", x + (up * gate / (1 + np.exp(-gate))) @ weights["mlp.down_proj"].T)
            @ weights.get("lm_head", weights["embed_tokens"]).T
        )

    def log_probabilities(self, ids):
        return log_softmax((self._gpt2 if self._is_gpt2 else self._llama)(ids), axis=-1)

    def loss(self, pairs):
        found = []
        for message, text in pairs:
            prompt, answer = self.prompt(message), [*map(WORDS.index, text.split()), 0]
            found += list(self.log_probabilities(prompt + answer)[len(prompt) - 1 + np.arange(len(answer)), answer])
        return -np.mean(found)

    def greedy(self, message):
        """Returns the text and its log-probability."""
        ids, total = self.prompt(message), 0
        start = len(ids)
        while len(ids) < POSITIONS and (len(ids) == start or ids[-1]):
            scores = self.log_probabilities(ids)[-1]
            ids, total = [*ids, int(scores.argmax())], total + scores.max()
        return " ".join(WORDS[each] for each in ids[start:] if each > 2), total
