"""What the dock and the commands both do with a recipe. Importing this loads no torch."""

from livetrain._io.batches import Progress
from livetrain._jobs.data import (
    TrainingData,
    as_trained,
    as_training_data,
    check_labels,
    open_pairs,
    read_data,
)
from livetrain._jobs.models import MODEL_SUFFIX, TrainedModel
from livetrain._jobs.pieces import (
    IMAGES,
    LABELS,
    PIECE_NAME,
    PieceFolder,
    PieceKey,
    as_example,
    copy_piece,
    in_order,
)
from livetrain._jobs.places import ResultPlaces, check_outside_data, check_outside_run, data_of
from livetrain._jobs.provenance import ImageEntry, ModelEntry, Provenance, sha256_of
from livetrain._jobs.report import write_report
from livetrain._jobs.results import INSIDE, REGIONS, Labelled, Opener, entry_of, write_results
from livetrain._jobs.training import (
    MAX_THREADS,
    TAKES_STROKES,
    Trainer,
    TrainingClock,
    use_threads_here,
)
from livetrain._measuring.measuring import Beside, check_units, measure
from livetrain._measuring.settings import MeasureSettings
