"""The checks, the tracer and the reports. Knows torch, but not the worker."""

from livetrain._integrity.checks.leaks import PREVIEW_THREAD
from livetrain._integrity.checks.nonfinite import IN_GRADIENTS
from livetrain._integrity.diagnosis import is_out_of_memory
from livetrain._integrity.guard import Guard
from livetrain._integrity.isolation import isolated
from livetrain._integrity.model_index import parameters_of
from livetrain._integrity.scripts.first_step import FirstStep
from livetrain._integrity.scripts.guard import ScriptGuard, watch
from livetrain._integrity.scripts.models import ModelGroup
from livetrain._integrity.scripts.progress import Follower
from livetrain._integrity.scripts.training import ThreadGuard
from livetrain._integrity.sites import (
    listing,
    mark_as_users,
    mark_file_as_users,
    stack_of_caller,
)
from livetrain._integrity.source_lines import all_instances
from livetrain._integrity.subclasses import (
    is_opaque,
    is_sharded,
    own_part,
    parameters_by_name,
    sharded_modules,
    sharded_parameters,
    unsynced_gradients,
)
from livetrain._integrity.tensors import (
    Weights,
    differing,
    is_finite,
    same_bits,
    sample_weights,
    storage_of,
    tensors_of,
    versions_of,
    weights_of,
)
from livetrain._integrity.tracing.dispatch import ThreadMode
from livetrain._integrity.worker_guard import WorkerGuard
