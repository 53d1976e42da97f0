"""Trains on two Lightning ranks, and checks that each of three loaders stays on the fast path."""

import lightning
import torch
from lightning.pytorch.utilities import CombinedLoader

import onecopy
from helpers.batch_datasets import Made, on_fast_path

data = Made(lambda i: (float(i), on_fast_path()), 16)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), 0

    def train_dataloader(self):
        upgraded = onecopy.upgrade(torch.utils.data.DataLoader(data, 2, num_workers=1))
        return CombinedLoader([outside, upgraded, onecopy.DataLoader(data, 2, num_workers=1)])

    def training_step(self, batches):
        assert all(fast.all() for _, fast in batches)
        self.seen += len(batches)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


outside, model = onecopy.DataLoader(data, 2, num_workers=1), Model()
trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True)
trainer.fit(model)
assert model.seen == 3 * 4  # each rank has half the batches
