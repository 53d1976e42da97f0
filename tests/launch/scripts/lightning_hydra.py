"""Lightning under Hydra, which reports before it fits. With +plugins=false, Lightning detects its cluster."""

import hydra
import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from helpers import launched_jobs


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@hydra.main(version_base="1.3")
def main(cfg):
    launched_jobs.report(cfg)
    plugins = [LightningEnvironment()] if cfg.get("plugins", True) else None
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        num_nodes=cfg.nodes,
        max_epochs=1,
        barebones=True,
        strategy="ddp",
        plugins=plugins,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(range(4)))


main()
