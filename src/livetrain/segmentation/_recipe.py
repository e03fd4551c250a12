"""The recipe's task: its model, its optimizer and its step."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from livetrain import BadInput, Rank, Task
from livetrain._imaging.examples import Example
from livetrain.segmentation._design import Kind, Size, classes_of, design_for
from livetrain.segmentation._devices import choose_device, mixed_precision, moved
from livetrain.segmentation._losses import loss_of, with_priors
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._predicting import predict
from livetrain.segmentation._sampling import Batch, Patches
from livetrain.segmentation._validation import Validation

LEARNING_RATE = 5e-3
_FINE_TUNING_RATE = 3e-3
_AVERAGED_STEPS = 100


def make_task(
    examples: Sequence[Example],
    *,
    kind: Kind = "semantic",
    sparse: bool = False,
    size: Size = "small",
    seed: int = 0,
    device: str | None = None,
    validation: Sequence[Example] = (),
    start_from: Segmenter | None = None,
    rank: Rank | None = None,
) -> Task:
    """Make a task that trains the recipe's network on the examples.

    Parameters
    ----------
    kind : {"semantic", "instance"}
        Whether to learn classes, or to tell objects apart.
    sparse : bool
        Whether label 0 means unlabelled, as with strokes. Strokes for objects are 1 on the
        background, 2 inside and 3 on borders.
    size : {"small", "medium", "large"}
        A larger network sees further, and is slower.
    seed : int
        The recipe draws from its own generators only.
    device : str, optional
        By default CUDA, MPS or the CPU, whichever is there first.
    validation : sequence of Example
        Held-out examples, scored after each epoch as ``val/loss`` and ``val/iou``.
    start_from : model, optional
        A result of `load_model` to fine-tune a copy of. It keeps its size, and its head grows by
        any new classes.
    rank : Rank, optional
        From `livetrain.process_group`. The ranks share out the examples and average their
        gradients; give the worker ``distributed=True``.
    """
    if not examples:
        raise BadInput("There is nothing to train on. Give at least one image with labels.")
    classes = classes_of(examples, kind, sparse)
    if start_from is None:
        design = design_for(examples, kind, sparse, size)
        model = Segmenter(design, classes, torch.Generator().manual_seed(seed))
    else:
        model = _to_fine_tune(start_from, kind, sparse)
        model.add_classes(classes)
    task = task_for(model, examples, validation, seed=seed, device=device, rank=rank)
    if start_from is not None:
        task.optimizers["0"].param_groups[0]["lr"] = _FINE_TUNING_RATE
    return task


def task_for(
    model: Segmenter,
    examples: Sequence[Example],
    validation: Sequence[Example],
    *,
    seed: int,
    device: str | None,
    rank: Rank | None,
) -> Task:
    """Make the recipe's task around a model, as it is."""
    check_fit(model, [*examples, *validation])
    model.to(choose_device(device)).train()
    data = Patches(model, examples, seed, rank)
    scorable = [e for e in validation if any(e.values) or not model.design.sparse]
    plain = partial(Patches, examples=scorable, seed=0, augments=False)
    validate = Validation(plain, model) if scorable else None
    optimizer = torch.optim.AdamW(model.learner.parameters(), LEARNING_RATE, fused=True)
    step = partial(_step, model, optimizer, data, rank.size if rank else 1)
    return Task(model, optimizer, data, step, predict, validate, state={"patches": data})


def check_fit(model: Segmenter, examples: Sequence[Example]) -> None:
    for example in examples:
        example.image.check_channels(model.design.channels)
        if example.ndim != model.design.ndim:
            raise BadInput(
                f"The model is {model.design.ndim}D, but {example.name} is taken as "
                f"{example.ndim}D. Use images of one kind, or take stacks slice by slice."
            )


def _to_fine_tune(earlier: Segmenter, kind: Kind, sparse: bool) -> Segmenter:
    model, design = copy.deepcopy(earlier).train(), earlier.design
    if design.kind != kind or (kind == "instance" and design.sparse != sparse):
        was = f"the {design.kind} task from {'strokes' if design.sparse else 'full masks'}"
        raise BadInput(f"The earlier run learnt {was}. Choose the same, or start afresh.")
    model.set_extra_state(model.get_extra_state() | {"sparse": sparse})
    model.learner.load_state_dict(model.average.state_dict())
    return model


def _step(
    model: Segmenter, optimizer: torch.optim.Optimizer, data: Patches, ranks: int, batch: Batch
) -> Tensor:
    if len(batch.classes) > len(model.values):
        model.add_classes(batch.classes)
    device = model.values.device
    images, targets = moved(batch.images, device), moved(batch.targets, device)
    with mixed_precision(device):
        maps = model(images).float()
    loss = loss_of(model.design, maps, targets)
    optimizer.zero_grad()
    with_priors(model.design, loss, maps, targets, images).backward()
    if ranks > 1:
        _average_gradients(model, ranks)
    optimizer.step()
    # The average is short at first and after new strokes, so that it shows what was just learnt.
    model.update_average(max(8 / (data.age + 24), 1 / _AVERAGED_STEPS))
    return loss


def _average_gradients(model: Segmenter, ranks: int) -> None:
    """Average in one message. So small a network has nothing to gain from DDP's overlapping."""
    gradients = [p.grad for p in model.learner.parameters() if p.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / ranks
    torch.distributed.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))
