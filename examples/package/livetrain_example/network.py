"""A plain U-Net, which knows nothing of livetrain."""

import torch
from torch import nn
from torch.nn import functional


class TinyUNet(nn.Module):
    def __init__(self, channels, outputs, ndim):
        super().__init__()
        conv, norm = (nn.Conv2d, nn.BatchNorm2d) if ndim == 2 else (nn.Conv3d, nn.BatchNorm3d)

        def block(inputs, width, stride=1):
            return nn.Sequential(conv(inputs, width, 3, stride, 1), norm(width), nn.ReLU())

        self.fine = block(channels, 8)
        self.coarse = nn.Sequential(block(8, 16, 2), block(16, 24, 2), block(24, 8))
        self.last = nn.Sequential(block(16, 16), conv(16, outputs, 1))

    def forward(self, image):
        fine = self.fine(image)
        coarse = functional.interpolate(self.coarse(fine), scale_factor=4)
        return self.last(torch.cat([fine, coarse], dim=1))
