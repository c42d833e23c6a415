"""transformers and PEFT on the files of a label `text`. Prints one line of JSON.

Arguments: the model, a folder with E2E's train.csv and test.csv, how many test rows to score, how many steps of LoRA
to take first, and for how many test rows to write the likeliest text.
"""

import csv
import json
import random
import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

name, folder, scored, steps, written = *sys.argv[1:3], *map(int, sys.argv[3:])
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def rows_of(split):
    with open(f"{folder}/{split}.csv", encoding="utf-8") as file:
        return [(row["mr"].strip(), row["ref"].strip()) for row in csv.DictReader(file)]


def prompt_of(message):
    if not tokenizer.chat_template:
        return tokenizer.encode(f"{message}\n")
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": message}], add_generation_prompt=True, tokenize=False
    )
    return tokenizer.encode(text, add_special_tokens=False)


def loss_of(rows):
    """Returns the mean loss of the answers' tokens, and their number."""
    pairs = [(prompt_of(m), [*tokenizer.encode(a, add_special_tokens=False), tokenizer.eos_token_id]) for m, a in rows]
    pad = torch.nn.utils.rnn.pad_sequence
    tokens = pad([torch.tensor(prompt + answer) for prompt, answer in pairs], True)
    labels = pad([torch.tensor([-100] * len(prompt) + answer) for prompt, answer in pairs], True, -100)
    return model(tokens, labels=labels).loss, int((labels >= 0).sum())


if steps:
    torch.manual_seed(0)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=8, target_modules=["c_attn"], fan_in_fan_out=True)).train()
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-3)
    order = random.Random(0).sample(rows_of("train"), 4 * steps)
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(order[4 * step :][:4])[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
with torch.no_grad():
    model.eval()
    test = rows_of("test")
    losses = [loss_of(test[:scored][first : first + 4]) for first in range(0, scored, 4)]
    texts = []
    for message in list(dict.fromkeys(message for message, _ in test))[:written]:
        prompt = torch.tensor([prompt_of(message)])
        texts.append(
            tokenizer.decode(model.generate(prompt, max_new_tokens=174)[0, prompt.shape[1] :], skip_special_tokens=True)
        )
loss = sum(float(mean) * count for mean, count in losses) / sum(count for _, count in losses)
print(json.dumps({"loss": loss, "texts": texts}))
