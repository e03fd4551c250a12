"""What the recipes share: the averaged model, other networks, the input, tiles and exporting."""

from livetrain._networks.averaged import AveragedModel, NetworkRecipe, Start
from livetrain._networks.building import build_network, describe_error, seeded
from livetrain._networks.context import TOKEN, Context, cell_centres, context_of
from livetrain._networks.dinov2 import Dinov2, load_dinov2
from livetrain._networks.exportable import Exportable, padded_to
from livetrain._networks.exporting import export
from livetrain._networks.intensity import IntensityScale
from livetrain._networks.levels import levels_of
from livetrain._networks.muon import Muon
from livetrain._networks.probing import Geometry, probe
from livetrain._networks.scaling import MAX_INPUT, ScaledImage, scaled_batch
from livetrain._networks.stepping import channels_last, mixed_precision, moved, place, some, window
from livetrain._networks.tiles import Tiles
