"""An existing Lightning fit, paused and previewed from another thread."""

import threading

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from livetrain.lightning import LiveCallback


class Adder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


x = torch.randn(320, 4)
loader = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=16)
module = Adder()
live = LiveCallback(module)
trainer = L.Trainer(max_epochs=10, callbacks=[live], devices=1, barebones=True)

# With nothing to steer, call trainer.fit(module, loader) as ever.
fit = threading.Thread(target=trainer.fit, args=(module, loader))
fit.start()
with live.worker.paused():
    print("bias", module.layer.bias.item())  # nothing touches the module here
fit.join()
total = live.worker.preview(torch.ones(1, 4)).result().output.item()
print(f"{live.worker.wait().outcome}: 1 + 1 + 1 + 1 = {total:.2f}")
