"""DistributedDataParallel on gloo, with the settings that PyTorch's tuning guide advises for the CPU."""

import itertools
import os

import torch
import workload
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch_models import MODELS


def main():
    rank, images = int(os.environ["RANK"]), workload.MODEL in workload.IMAGE_SHAPES
    workload.pin(rank)
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    model = MODELS[workload.MODEL]().to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if os.environ.get("BENCH_WIRE") == "float16":
        model.register_comm_hook(None, fp16_compress_hook)
    if workload.MODEL == "transformer":
        optimizer = torch.optim.AdamW(model.parameters(), 0.001, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), workload.RATE, workload.MOMENTUM, fused=True)

    def step(batch):
        features, labels = map(torch.from_numpy, batch)
        optimizer.zero_grad()
        logits = model(features.permute(0, 3, 1, 2) if images else features)
        loss = nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    workload.report(step, itertools.cycle(workload.batches(rank)), rank, torch.distributed.get_world_size())
    torch.distributed.destroy_process_group()


main()
