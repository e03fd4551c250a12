"""A DDP model in a worker.

torchrun --standalone --nproc-per-node 2 distributed.py RUN_DIR
"""

import sys

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import livetrain as lt

with lt.process_group() as rank:
    torch.manual_seed(0)
    x = torch.randn(512, 4)
    dataset = TensorDataset(x, x.sum(1, keepdim=True))
    loader = DataLoader(dataset, batch_size=16, sampler=DistributedSampler(dataset))
    model = DistributedDataParallel(nn.Linear(4, 1).to(rank.device))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    task = lt.Task.supervised(model, optimizer, loader, nn.MSELoss())

    with lt.TrainingWorker(task, epochs=10, run_dir=sys.argv[1], resume=True) as worker:
        worker.start()
        status = worker.wait()
        if rank.index == 0:
            total = worker.preview(torch.ones(1, 4)).result().output.item()
            print(f"{status.outcome} after {status.step} steps: 1 + 1 + 1 + 1 = {total:.2f}")
