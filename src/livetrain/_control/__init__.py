"""States, the barrier, records and errors. Importing it loads the standard library only."""

from livetrain._control.barrier import Barrier, Boundary, Job
from livetrain._control.codes import check_codes
from livetrain._control.curves import Arrays, Curves, Series
from livetrain._control.devices import NO_CHANNELS_LAST, ONE_THREAD_ONLY
from livetrain._control.errors import (
    AccessRefused,
    BadInput,
    LivetrainError,
    Message,
    ModelInUse,
    PauseTimeout,
    PauseWithdrawn,
    Remedy,
    RunExists,
    RunInUse,
    Setting,
    TrainingFailed,
    WaitTimeout,
    WouldDeadlock,
    WrongState,
)
from livetrain._control.events import Events, Signal
from livetrain._control.executor import EXIT_TIMEOUT, SerialExecutor, after_fork, at_exit, run_into
from livetrain._control.files import (
    as_cell_text,
    is_own_folder,
    make_private_folder,
    rename,
    replacing,
    sync,
)
from livetrain._control.findings import (
    Finding,
    FindingLog,
    Location,
    Severity,
    Site,
    report_finding,
    reporting_findings,
)
from livetrain._control.history import LEARNING_RATE, History, HistoryPart, Mark
from livetrain._control.import_order import (
    explain_import_order,
    import_torch_before_qt,
    load_triton_apart_from_opengl,
)
from livetrain._control.media import Logged, Media
from livetrain._control.metrics import by_metric, curve_colour, is_validation, main_loss
from livetrain._control.parsing import parse_json
from livetrain._control.progress import report_progress, reporting_progress
from livetrain._control.records import (
    AnySnapshot,
    EpochResult,
    LayerFigures,
    Outcome,
    Preview,
    State,
    Status,
)
from livetrain._control.samples import Describe, Sample, Samples, offer_samples, taking_samples
from livetrain._control.user_log import log, logs_of_script, taking_logs
from livetrain._control.waiting import InterruptibleFuture
from livetrain._control.weak import weakly, when_gone
