"""Trains on two Lightning ranks, with once() in the data module's setup."""

import os

import lightning
import torch

import onecopy


class Data(lightning.LightningDataModule):
    def __init__(self, size=64):
        super().__init__()
        self.save_hyperparameters()

    def read(self):
        os.write(1, b"built\n")
        return [torch.full((4,), float(i)) for i in range(self.hparams.size)]

    def setup(self, stage):
        self.rows = onecopy.once(self.read)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.rows, 8)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return self.layer(batch).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True, strategy="ddp")
trainer.fit(Model(), Data())
assert trainer.global_step == 4
