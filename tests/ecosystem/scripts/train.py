"""Trains a small model on two ranks, and knows nothing of onecopy: train.py FRAMEWORK WORKERS."""

import json
import os
import random
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from helpers.memory import held

FRAMEWORK, WORKERS = sys.argv[1], int(sys.argv[2])
EPOCHS, BATCH = 2, 1_000
losses = []


class Documents(Dataset):
    def __init__(self):
        draw = random.Random(0)
        self.rows = [
            {"name": f"document {i}", "tokens": draw.choices(range(5_000), k=100), "label": i % 4}
            for i in range(20_000)
        ]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row, start = self.rows[index], random.randrange(80)
        return {"tokens": torch.tensor(row["tokens"][start : start + 20]), "labels": row["label"]}


class Classifier(torch.nn.Module):
    """With dropout, the random crops and the shuffling, any draw too many changes the loss."""

    def __init__(self):
        super().__init__()
        layers = torch.nn.EmbeddingBag(5_000, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 4)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, tokens, labels):
        loss = torch.nn.functional.cross_entropy(self.layers(tokens), labels)
        losses.append(loss.item())
        return {"loss": loss}


def with_torchrun(model, dataset):
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, sampler = torch.optim.SGD(model.parameters(), 0.1), DistributedSampler(dataset)
    loader = DataLoader(dataset, BATCH, sampler=sampler, num_workers=WORKERS)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()


def with_lightning(model, dataset):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def train_dataloader(self):
            return DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS)

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, barebones=True
    )
    trainer.fit(Module())


def with_accelerate(model, dataset):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()


def with_trainer(model, dataset):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "output",
        per_device_train_batch_size=BATCH,
        num_train_epochs=EPOCHS,
        dataloader_num_workers=WORKERS,
        use_cpu=True,
        ddp_backend="gloo",
        save_strategy="no",
        report_to="none",
    )
    Trainer(model, arguments, train_dataset=dataset).train()


def mapped_segments():
    """The inodes of the shared memory that this rank has mapped."""
    return sorted({entry.split()[4] for entry in held() if not entry.startswith("fd ")})


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    dataset = Documents()
    globals()[f"with_{FRAMEWORK}"](Classifier(), dataset)
    rank = torch.distributed.get_rank()
    report = {
        "rank": rank,
        "losses": losses,
        "rows": type(dataset.rows).__name__,
        "mapped": mapped_segments(),
    }
    (Path(os.environ["REPORTS"]) / f"{rank}.json").write_text(json.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
